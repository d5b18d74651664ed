#pragma once

#include "apps/options/options.h"
#include "dist/process_group.h"

namespace coppice::app {

// A collective. Ranks that another launcher started may have been given different flags or recipes.
// Unless all that the machines must share is the same, every rank throws, naming both sides.
void require_same_options(dist::ProcessGroup& group, const Options& options);

}  // namespace coppice::app
