#include "apps/options/areas/areas.h"

namespace coppice::app {

std::span<const OptionSpec> run_options() {
  // clang-format off
  static constexpr auto kOptions = std::to_array<OptionSpec>({
    {"recipe", "FILE", &Options::recipe, kWithModel | kBenchLoader,
     "A TOML file of options, or a recipe listed below; flags override it", 0, 0, false},
    {"out", "FOLDER", &Options::out, kRuns,
     "The run folder (default: a fresh one under runs/)", 0, 0, false},
    {"resume", "", &Options::resume, kRuns,
     "Continue the run in --out, or start it if there is none; or continue --resume FOLDER", 0, 0, false},
    {"checkpoint-every", "SECONDS", &Options::checkpoint_every, kRuns,
     "The time between checkpoints, besides the one after each level"},
    {"log-every", "N", &Options::log_every, kRuns, "Steps between logged losses", 1},
  });
  // clang-format on
  return kOptions;
}

}  // namespace coppice::app
