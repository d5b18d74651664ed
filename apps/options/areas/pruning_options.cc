#include "apps/options/areas/areas.h"

namespace coppice::app {

std::span<const OptionSpec> pruning_options() {
  // clang-format off
  static constexpr auto kOptions = std::to_array<OptionSpec>({
    {"levels", "N", &Options::levels, kPrune, "Prunings after the dense level 0", 0, 1000},
    {"rate", "X", &Options::rate, kPrune,
     "The fraction of the remaining weights that each pruning removes", 0, 1},
    {"rewind-step", "K", &Options::rewind_step, kPrune,
     "The step of level 0 that later levels start from (default: a twentieth of its steps)", 0, 1e15},
  });
  // clang-format on
  return kOptions;
}

}  // namespace coppice::app
