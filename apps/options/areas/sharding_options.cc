#include "apps/options/areas/areas.h"

namespace coppice::app {

std::span<const OptionSpec> sharding_options() {
  // clang-format off
  static constexpr auto kOptions = std::to_array<OptionSpec>({
    {"checkpoint-activations", "", &Options::checkpoint_activations, kWithSteps,
     "Keep only each block's input, and run the block again in backward"},
    {"parallel", "ddp|fsdp", &Options::parallel, kWithModel,
     "Whether each rank holds the whole model and optimiser, or only its share"},
    {"fsdp-unit-size", "N", &Options::fsdp_unit_size, kWithModel,
     "Gather modules of at least N weights at a time (default: one block)", 1, 1e15},
    {"fsdp-parameters", "auto|fp32|bf16", &Options::fsdp_parameters, kWithModel,
     "What FSDP gathers weights as; auto follows --precision"},
    {"fsdp-reduction", "fp32|bf16", &Options::fsdp_reduction, kWithSteps,
     "What FSDP sends gradients as; they are still added in fp32"},
  });
  // clang-format on
  return kOptions;
}

}  // namespace coppice::app
