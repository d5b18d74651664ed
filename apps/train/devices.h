#pragma once

#include <vector>

#include "apps/cli/options.h"
#include "dist/collectives/process_group.h"
#include "tensor/cuda/cuda_device.h"
#include "tensor/runtime.h"

// The one place in the trainer that knows a CPU from a GPU. With --devices cpu, nothing here calls
// CUDA.
namespace coppice::app {

// survey_cuda(), asked once: it starts the driver and opens every card.
const CudaSurvey& survey_gpus();

// Refuses a --ranks flag that differs from the size of the job that a launcher has started.
void require_launchers_ranks(std::optional<int64_t> flag);

// Checks --devices against the machine, and fills in the ranks and the threads of each.
void resolve_devices(Options& options);

// The rest take resolved options.

// The GPU of each rank on this machine, counted among the visible ones.
std::vector<int> gpus_of(const MachineOptions& options, const CudaSurvey& survey);
bool all_support_bf16(const MachineOptions& options);
DeviceFactory device_for(const MachineOptions& options, const dist::Membership& member);
dist::ProcessGroupOptions group_options(const MachineOptions& options);

}  // namespace coppice::app
