#pragma once

#include <cstdint>

#include "base/range.h"
#include "tensor/cpu/gemm/loops.h"
#include "tensor/cpu/kernels/images.h"

// The transforms of Winograd's F(4 x 4, 3 x 3), as in Lavin and Gray, "Fast algorithms for
// convolutional neural networks", 2016. They turn a square of pixels, or a filter, into 36 points,
// at which a convolution is a plain product: 36 multiplications for 16 outputs, not 144.
namespace coppice::cpu {

inline constexpr int64_t kSquareSide = 4;
inline constexpr int64_t kPoints = 36;

// Transformed values: [kPoints, panels, rows, kPanel]. A row is a square, or a filter.
struct Transformed {
  float* data;
  int64_t point_stride;
  int64_t panel_stride;
};

// A run of the squares that cover the outputs, counted through all images, and of their channels.
struct Squares {
  int64_t down;
  int64_t across;
  Range numbers;
  Range panels;
};

// Part of a layer's filters. The channels that a pass sums over are the rows, and those that it
// gives are in the panels.
struct FilterBlock {
  Range rows;
  Range panels;
};

// The channels are a multiple of 4. What lies past them in the last panel is left as it was.
struct WinogradLoops {
  void (*from_inputs)(const Images& x, const Squares& squares, Transformed to);
  void (*to_outputs)(Transformed from, const Squares& squares, const Images& y);
  // The transpose of to_outputs().
  void (*from_squares)(const Images& x, const Squares& squares, Transformed to);

  // Rows are input channels.
  void (*from_filters)(const Images& weight, FilterBlock block, Transformed to);
  // Rows are output channels, and each filter is turned by half a turn.
  void (*from_filters_for_backward)(const Images& weight, FilterBlock block, Transformed to);
  // The transpose of that. The gradient is fp32.
  void (*to_filter_grads)(Transformed from, FilterBlock block, const Images& grad_weight);
};

}  // namespace coppice::cpu
