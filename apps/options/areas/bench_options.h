#pragma once

#include <cstdint>
#include <optional>
#include <vector>

namespace coppice::app {

// What `bench` times.
struct BenchArea {
  std::optional<int64_t> image_size;
  int64_t steps = 10;
  int64_t warmup = 3;
  bool forward_only = false;
  std::vector<double> sizes;
  bool json = false;
};

}  // namespace coppice::app
