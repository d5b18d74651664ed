#include "apps/options/areas/areas.h"

namespace coppice::app {

std::span<const OptionSpec> diagnosis_options() {
  // clang-format off
  static constexpr auto kOptions = std::to_array<OptionSpec>({
    {"timeout", "SECONDS", &Options::timeout, kAll,
     "How long a rank waits for a live peer", 1, 1e6},
  });
  // clang-format on
  return kOptions;
}

}  // namespace coppice::app
