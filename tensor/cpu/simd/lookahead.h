#pragma once

#include <cstdint>

#include "tensor/scalar_function.h"

namespace coppice::cpu {

// Memory that a later loop will visit in an order that the processor cannot guess. The loop before
// it fetches it in order, a little at each of its steps.
struct Lookahead {
  static constexpr int64_t kLine = 64;

  COPPICE_SCALAR void spread_over(int64_t steps) {
    bytes_per_step = ((end - next) / kLine / steps + 1) * kLine;
  }

  COPPICE_SCALAR void step() {
    const char* const stop = end - next < bytes_per_step ? end : next + bytes_per_step;
    for (; next < stop; next += kLine) __builtin_prefetch(next, 0, 2);
  }

  const char* next = nullptr;
  const char* end = nullptr;
  int64_t bytes_per_step = 0;
};

}  // namespace coppice::cpu
