#pragma once

#include <array>
#include <cstdint>

#include "tensor/backend/view.h"

// Images are [N, C, H, W], channels-last with no gaps, of one floating dtype. Only N may be 0.
namespace coppice::kernel {

class PoolingKernels;

// Pairs are (height, width). Padding is at most half the window.
struct PoolGeometry {
  std::array<int64_t, 2> window;
  std::array<int64_t, 2> stride;
  std::array<int64_t, 2> padding{0, 0};
};

// So that a place in the window fits in a byte.
inline constexpr int64_t kMaxPoolWindowLimit = 256;

// `winner` is uint8, laid out like `output`: the place (row * window width + column) in the padded
// window of the first largest input, or of the last NaN. Padding never wins.
struct MaxPool {
  using Family = PoolingKernels;
  PoolGeometry geometry;
  View input;
  View output;
  View winner;
};

struct MaxPoolBackward {
  using Family = PoolingKernels;
  PoolGeometry geometry;
  View grad_output;
  View winner;
  View grad_input;
};

// Padding counts as zeros: the divisor is always the window's area.
struct AveragePool {
  using Family = PoolingKernels;
  PoolGeometry geometry;
  View input;
  View output;
};

struct AveragePoolBackward {
  using Family = PoolingKernels;
  PoolGeometry geometry;
  View grad_output;
  View grad_input;
};

class PoolingKernels {
 public:
  virtual ~PoolingKernels() = default;
  virtual void run(const MaxPool& call) = 0;
  virtual void run(const MaxPoolBackward& call) = 0;
  virtual void run(const AveragePool& call) = 0;
  virtual void run(const AveragePoolBackward& call) = 0;
};

}  // namespace coppice::kernel
