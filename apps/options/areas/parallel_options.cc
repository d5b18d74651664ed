#include "apps/options/areas/areas.h"

namespace coppice::app {

std::span<const OptionSpec> parallel_options() {
  // clang-format off
  static constexpr auto kOptions = std::to_array<OptionSpec>({
    {"capture", "", &Options::capture, kWithSteps,
     "Record the training step and replay it: a CUDA graph on a GPU"},
    {"shards", "S", &Options::shards, kWithModel,
     "Cut each step into S parts, so that 1 to S ranks give the same bits", 1, 65536},
    {"accumulate", "N", &Options::accumulate, kWithModel,
     "Take each rank's part of a batch in N passes, to save memory", 1, 256},
    {"sync-bn", "", &Options::sync_bn, kWithSteps,
     "Take batch norm's statistics over all ranks, and not over each rank's own images"},
    {"bucket-mb", "X", &Options::bucket_mb, kWithSteps,
     "MiB of gradients in one all-reduce (default: a quarter of the model, at most 25)", 0, 1e6},
    {"compress", "none|bf16", &Options::compress, kWithSteps,
     "Send gradients as bf16; they are still added in fp32"},
    {"buffers", "mean|broadcast", &Options::buffers, kWithSteps,
     "Running statistics after a step: their mean over the shards, or the first shard's"},
  });
  // clang-format on
  return kOptions;
}

}  // namespace coppice::app
