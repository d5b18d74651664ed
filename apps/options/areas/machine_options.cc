#include "apps/options/areas/areas.h"

namespace coppice::app {

std::span<const OptionSpec> machine_options() {
  // clang-format off
  static constexpr auto kOptions = std::to_array<OptionSpec>({
    {"devices", "LIST", &Options::devices, kAll, "cpu, all, or GPU numbers such as 0,1"},
    {"ranks", "N", &Options::ranks, kAll,
     "Processes (default: one a GPU; on the CPU, 2 to train and 1 to evaluate or time)", 1, 256},
    {"threads", "N", &Options::threads, kAll,
     "Compute threads of each rank (default: its share of the cores)", 1, 1024},
    {"precision", "fp32|bf16", &Options::precision, kAll,
     "Of activations; weights and sums stay fp32"},
    {"transport", "shm|tcp", &Options::transport, kAll, "Between CPU ranks: shared memory or TCP"},
    {"collectives", "native|ring", &Options::collectives, kAll,
     "Between GPUs: NCCL's own, or our ring over its send and receive"},
    {"tf32", "", &Options::tf32, kWithModel, "Let a GPU round fp32 products' inputs to TF32"},
    {"time-convolutions", "", &Options::time_convolutions, kWithModel,
     "Let cuDNN choose by timing: faster, but the bits may differ between runs"},
  });
  // clang-format on
  return kOptions;
}

}  // namespace coppice::app
