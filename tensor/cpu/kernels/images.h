#pragma once

#include <cstdint>

#include "tensor/types/scalar_function.h"

namespace coppice::cpu {

// Batch norm's coefficients: y = (x - mean) * scale + shift.
struct NormCoefficients {
  const float* mean;
  const float* scale;
  const float* shift;
  const float* slope;  // Backward only: dx = g * scale + (x - mean) * slope + shift.
};

// A pass of batch norm that a convolution applies to x as it reads, with coefficients for each
// channel.
struct PendingNorm {
  NormCoefficients k;
  bool is_backward;
  intptr_t to_grad;  // Backward: the bytes from a value of x to its g.
  float lowest;      // Forward: the activation, as bounds.
  float highest;
};

// Channels-last images of fp32 or bf16, as the innermost loops see them. A convolution's weights
// are such images too: one for each output channel.
struct Images {
  void* data;
  bool is_bf16;
  int64_t count;
  int64_t height;
  int64_t width;
  int64_t channels;
  bool is_interleaved = false;  // As many images as a vector has lanes.
  const PendingNorm* norm = nullptr;
};

// From one array to another.
template <class T>
COPPICE_SCALAR const T* moved(const T* pointer, intptr_t bytes) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  return reinterpret_cast<const T*>(reinterpret_cast<intptr_t>(pointer) + bytes);
}

}  // namespace coppice::cpu
