#include "apps/options/areas/areas.h"

namespace coppice::app {

std::span<const OptionSpec> training_options() {
  // clang-format off
  static constexpr auto kOptions = std::to_array<OptionSpec>({
    {"epochs", "N", &Options::epochs, kRuns, "Passes over the data in a level", 1, 1e6},
    {"batch-size", "N", &Options::batch_size, kWithModel, "Images in a step, over all ranks", 1, 1e7},
    {"batch-size-per-rank", "N", &Options::batch_size_per_rank, kWithModel,
     "The same, for each rank", 1, 1e7},
    {"optimizer", "sgd|adam", &Options::optimizer, kWithSteps, "The update rule"},
    {"lr", "X", &Options::lr, kWithSteps,
     "The learning rate, which falls to 0 along a cosine (default: 0.1, or 0.001 for Adam)"},
    {"momentum", "X", &Options::momentum, kWithSteps, "SGD's momentum", 0, 1},
    {"nesterov", "", &Options::nesterov, kWithSteps, "Use Nesterov's form of SGD's momentum"},
    {"weight-decay", "X", &Options::weight_decay, kWithSteps, "The L2 penalty"},
  });
  // clang-format on
  return kOptions;
}

}  // namespace coppice::app
