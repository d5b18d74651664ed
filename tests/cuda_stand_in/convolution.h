#pragma once

#include <cstdint>

#include "tests/cuda_stand_in/numerics.h"

namespace coppice::stand_in {

// A packed 4-D tensor. For a filter, n counts output channels and c input channels of a group.
struct Layout {
  int64_t n = 0, c = 0, h = 0, w = 0;
  bool channels_last = false;

  int64_t count() const { return n * c * h * w; }
};

// How the filter moves along one axis.
struct Window {
  int64_t padding = 0, stride = 1, dilation = 1;
};

enum class Pass { kForward, kBackwardData, kBackwardFilter };

// y = x * w, or one of its two gradients, as cuDNN defines them.
struct Convolution {
  Pass pass;
  Real type;
  Layout x, w, y;
  Window vertical, horizontal;
  int64_t groups;
  bool flips_filter;
  bool rounds_to_tf32;

  const Layout& result() const {
    return pass == Pass::kForward ? y : pass == Pass::kBackwardData ? x : w;
  }
};

// Reads two of the tensors and writes the pass's result. A `noise` other than 0 picks some results
// to be off in their last place.
void Convolve(const Convolution& convolution, void* x, void* w, void* y, Blend blend,
              uint64_t noise);

}  // namespace coppice::stand_in
