#include "apps/options/areas/areas.h"

namespace coppice::app {

std::span<const OptionSpec> bench_options() {
  // clang-format off
  static constexpr auto kOptions = std::to_array<OptionSpec>({
    {"image-size", "N", &Options::image_size, kBench | kBenchLoader,
     "The side of the images (default: the weights' own or 32 for a step, and --train-crop-size for the loader)", 1, 16384},
    {"steps", "N", &Options::steps, kBench, "Steps to time", 1, 1e6},
    {"warmup", "N", &Options::warmup, kBench, "Steps before those", 0, 1e6},
    {"forward-only", "", &Options::forward_only, kBench, "Time evaluation instead of training"},
    {"sizes", "BYTES...", &Options::sizes, kBenchAllreduce,
     "Of the tensors (default: 4 KiB to 256 MiB, by factors of 4)", 0, 1e11},
    {"json", "", &Options::json, kBench | kBenchLoader | kBenchAllreduce, "Print one JSON object", 0, 0, false},
  });
  // clang-format on
  return kOptions;
}

}  // namespace coppice::app
