#include "apps/options/areas/areas.h"

namespace coppice::app {

std::span<const OptionSpec> parallel_options() {
  // clang-format off
  static constexpr auto kOptions = std::to_array<OptionSpec>({
    {"capture", "", &Options::capture, kWithSteps,
     "Record the training step and replay it: a CUDA graph on a GPU"},
  });
  // clang-format on
  return kOptions;
}

}  // namespace coppice::app
