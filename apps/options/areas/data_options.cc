#include "apps/options/areas/areas.h"

namespace coppice::app {

std::span<const OptionSpec> data_options() {
  // clang-format off
  static constexpr auto kOptions = std::to_array<OptionSpec>({
    {"data", "FOLDER", &Options::data, kWithData | kBenchLoader,
     "IDX files, gzipped or not (default: a built-in sample of Fashion-MNIST)"},
    {"train-limit", "N", &Options::train_limit, kRuns | kBenchLoader, "Train on the first N images only", 1},
    {"eval-limit", "N", &Options::eval_limit, kWithData, "Evaluate on the first N images only", 1},
    {"predictions", "FILE", &Options::predictions, kEval,
     "Write a CSV of sample, label, prediction and confidence", 0, 0, false},
  });
  // clang-format on
  return kOptions;
}

}  // namespace coppice::app
