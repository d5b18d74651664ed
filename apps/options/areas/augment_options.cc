#include "apps/options/areas/areas.h"

namespace coppice::app {

std::span<const OptionSpec> augment_options() {
  // clang-format off
  static constexpr auto kOptions = std::to_array<OptionSpec>({
    {"mean", "X...", &Options::mean, kWithData,
     "Subtracted from pixel / 255; one value, or one a channel (default: the data's)", -1e9},
    {"std", "X...", &Options::std, kWithData, "Then divided by this (default: the data's)", 1e-9},
    {"augment", "none|flip|crop|crop-flip", &Options::augment, kRuns,
     "Random left-right flips, and crops after padding by 4 pixels"},
    {"workers", "N", &Options::workers, kWithData, "Loader threads of each rank", 0, 1024},
    {"prefetch", "N", &Options::prefetch, kWithData, "Batches that the loader fills ahead", 1, 1024},
  });
  // clang-format on
  return kOptions;
}

}  // namespace coppice::app
