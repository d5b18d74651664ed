#pragma once

#include <string>

#include "dist/collectives/process_group.h"

namespace coppice::dist {

// A collective. Unless `value` is the same everywhere, every rank throws an Error that starts with
// `what`, names two ranks and quotes the first line in which their values differ.
void require_same_on_all_ranks(ProcessGroup& group, const std::string& what,
                               const std::string& value);

}  // namespace coppice::dist
