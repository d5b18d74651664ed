#pragma once

#include <cstdint>
#include <optional>

namespace coppice::app {

// What happens between levels.
struct PruningArea {
  int64_t levels = 5;
  double rate = 0.2;
  std::optional<int64_t> rewind_step;
};

}  // namespace coppice::app
