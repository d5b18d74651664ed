#include "apps/trainer/devices.h"

#include <algorithm>

#include "base/error.h"
#include "dist/launch/cores.h"
#include "tensor/cpu/cpu_device.h"

namespace coppice::app {

void resolve_devices(Options& options) {
  if (options.devices != "cpu") {
    refuse_input("--devices: this build has no GPU back end. Use --devices cpu.");
  }
  const bool works_alone =
      options.command == Command::kEval || options.command == Command::kBenchStep;
  if (!options.ranks) options.ranks = works_alone ? 1 : 2;
  if (!options.threads)
    options.threads = std::max<int64_t>(dist::usable_cores() / *options.ranks, 1);
}

DeviceFactory device_for(const Options& options, int) {
  return cpu_device({.threads = static_cast<int>(*options.threads)});
}

dist::ProcessGroupOptions group_options(const Options& options) {
  return {.transport = options.transport == "tcp" ? dist::TransportKind::kTcp
                                                  : dist::TransportKind::kSharedMemory,
          .timeout = std::chrono::seconds(options.timeout)};
}

}  // namespace coppice::app
