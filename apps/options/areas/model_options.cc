#include "apps/options/areas/areas.h"

namespace coppice::app {

std::span<const OptionSpec> model_options() {
  // clang-format off
  static constexpr auto kOptions = std::to_array<OptionSpec>({
    {"model", "NAME", &Options::model, kWithModel, "One of the models listed below"},
    {"weights", "FILE", &Options::weights, kWithData, "A safetensors state dict to load"},
    {"seed", "N", &Options::seed, kWithSteps,
     "Decides initial weights, sample order, augmentation and dropout", 0, 9e18},
  });
  // clang-format on
  return kOptions;
}

}  // namespace coppice::app
