#include "apps/options/areas/areas.h"

namespace coppice::app {

std::span<const OptionSpec> run_options() {
  // clang-format off
  static constexpr auto kOptions = std::to_array<OptionSpec>({
    {"recipe", "FILE", &Options::recipe, kWithModel,
     "A TOML file of options, which flags override", 0, 0, false},
    {"out", "FOLDER", &Options::out, kRuns,
     "The run folder (default: a fresh one under runs/)", 0, 0, false},
    {"log-every", "N", &Options::log_every, kRuns, "Steps between logged losses", 1},
  });
  // clang-format on
  return kOptions;
}

}  // namespace coppice::app
