#pragma once

#include <memory>

#include "dist/launch/rendezvous.h"
#include "dist/transport/control_channel.h"
#include "dist/transport/transport.h"

namespace coppice::dist {

// Sends host tensors over `mesh`, which carries nothing else. `control` must outlive the result.
std::unique_ptr<Transport> make_tcp_transport(ControlChannel& control, Mesh mesh);

}  // namespace coppice::dist
