#pragma once

#include <cstdint>

namespace coppice::app {

// What `bench` times.
struct BenchArea {
  int64_t image_size = 32;
  double sparsity = 0;
  int64_t steps = 10;
  int64_t warmup = 3;
  bool json = false;
};

}  // namespace coppice::app
