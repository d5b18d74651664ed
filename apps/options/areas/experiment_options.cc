#include "apps/options/areas/areas.h"

namespace coppice::app {

std::span<const OptionSpec> experiment_options() {
  // clang-format off
  static constexpr auto kOptions = std::to_array<OptionSpec>({
    {"seeds", "N...", &Options::seeds, kRuns,
     "Repeat the run with each of these seeds, in folders within --out", 0, 1e15},
    {"controls", "NAME...", &Options::controls, kPrune,
     "Run these beside each seed: reinit (its masks, new weights), random (its counts, random masks)"},
    {"branch", "FOLDER", &Options::branch, kPrune,
     "Go on from a finished level, RUN/levels/NN, with that run's options or others"},
    {"validation", "X", &Options::validation, kRuns,
     "Keep this share of the training images aside, to choose a level by", 1e-6, 0.9},
    {"within", "POINTS", &Options::within, kReport,
     "How far top-1 may fall below the dense level's, and still match it", 0, 100, false},
    {"page", "FILE", &Options::report_file, kReport,
     "The file to write (default: report.html, in the folder if only one is given)", 0, 0, false},
    {"form", "plain|pytorch|compact", &Options::form, kExport,
     "Zeros in place; torch.nn.utils.prune's weight_orig and weight_mask; or live values and bits",
     0, 0, false},
  });
  // clang-format on
  return kOptions;
}

}  // namespace coppice::app
