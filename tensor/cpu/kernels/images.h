#pragma once

#include <cstdint>

#include "tensor/types/scalar_function.h"

namespace coppice::cpu {

// Channels-last images of fp32 or bf16, as the innermost loops see them. A convolution's weights
// are such images too: one for each output channel.
struct Images {
  void* data;
  bool is_bf16;
  int64_t count;
  int64_t height;
  int64_t width;
  int64_t channels;
};

// Memory that a later loop will visit in an order that the processor cannot guess. The loop before
// it fetches it in order, a little at each of its steps.
struct Prefetcher {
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
