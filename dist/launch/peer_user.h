#pragma once

#include <sys/types.h>

#include <optional>

#include "base/descriptor.h"

namespace coppice::dist {

// Who holds the other end of a TCP connection within this machine, once that end has been accepted.
// Nothing if it has closed, or if the kernel does not say, as in some sandboxes.
std::optional<uid_t> peer_user(const Descriptor& socket);

// Whether the kernel says that it is not this process's user.
bool is_another_users(const Descriptor& socket);

}  // namespace coppice::dist
