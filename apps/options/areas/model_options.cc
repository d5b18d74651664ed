#include "apps/options/areas/areas.h"

namespace coppice::app {

std::span<const OptionSpec> model_options() {
  // clang-format off
  static constexpr auto kOptions = std::to_array<OptionSpec>({
    {"model", "NAME", &Options::model, kWithModel, "One of those below, or that of --weights"},
    {"small-stem", "", &Options::small_stem, kWithModel,
     "For images of about 32 pixels: start ResNet-18 to 152 with a 3x3 convolution and no pooling"},
    {"weights", "FILE", &Options::weights, kWithModel,
     "A safetensors state dict to load: ours, timm's or torchvision's; or a level's folder"},
    {"bare-weights", "", &Options::bare_weights, kWithModel,
     "Take only their tensors and masks: no card or config counts, and zeros are not masks"},
    {"masks", "FILE", &Options::masks, kWithModel,
     "A safetensors file whose masks to start from: ours or torch.nn.utils.prune's"},
    {"seed", "N", &Options::seed, kWithSteps,
     "Decides initial weights, sample order, augmentation and dropout", 0, 9e18},
  });
  // clang-format on
  return kOptions;
}

}  // namespace coppice::app
