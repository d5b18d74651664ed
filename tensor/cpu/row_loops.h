#pragma once

#include <cstdint>

namespace coppice::cpu {

struct RowMoments {
  float mean;
  float inverse_deviation;
};

// The loops that need a sum over their whole row of `n` > 0 floats. Like Loops, they are compiled
// once for each instruction set. An output may be the very same array as an input.
struct RowLoops {
  void (*softmax)(const float* x, float* y, int64_t n);
  void (*softmax_backward)(const float* dy, const float* y, float* dx, int64_t n);

  RowMoments (*layer_norm)(float epsilon, const float* weight, const float* bias, const float* x,
                           float* y, int64_t n);
  // Adds this row's terms to `dweight` and `dbias`.
  void (*layer_norm_backward)(RowMoments moments, const float* weight, const float* x,
                              const float* dy, float* dx, float* dweight, float* dbias, int64_t n);
};

namespace sse2 {
extern const RowLoops kRowLoops;
}
namespace avx2 {
extern const RowLoops kRowLoops;
}
namespace avx512 {
extern const RowLoops kRowLoops;
}

}  // namespace coppice::cpu
