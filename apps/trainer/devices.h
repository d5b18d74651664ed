#pragma once

#include "apps/options/options.h"
#include "dist/process_group.h"
#include "tensor/runtime.h"

// The one place in the trainer that knows a CPU from a GPU.
namespace coppice::app {

// Checks --devices against the machine, and fills in the ranks and the threads of each.
void resolve_devices(Options& options);

// The rest take resolved options.
DeviceFactory device_for(const Options& options, int local_rank);
dist::ProcessGroupOptions group_options(const Options& options);

}  // namespace coppice::app
