#pragma once

#include <cstdint>

#include "tensor/cpu/kernels/images.h"

namespace coppice::cpu {

// One row of a depthwise convolution's target, which is the output in forward and the input's
// gradient in backward. Rows are counted through all the images.
//
// Filters are packed as [blocks, window, window, lanes]. A block is `lanes` adjacent channels, and
// the last one overlaps its neighbour if need be.
struct DepthwiseRow {
  int64_t window;  // 3 or 5. The padding is half of it.
  int64_t stride;  // 1 or 2.
  int64_t row;
  Images source;         // Only the rows that the filter joins to `row` are read.
  int64_t source_rows;   // How many its data holds: all, or a ring of some.
  Images target;         // Has data if there are `filters`.
  const float* filters;  // May be null in backward.
  Images input;          // Has data if there are `filter_grads`. Only `row` is read.
  float* filter_grads;   // May be null. This row's terms are added to them.
};

struct DepthwiseLoops {
  void (*forward)(const DepthwiseRow& row);
  void (*backward)(const DepthwiseRow& row);
};

}  // namespace coppice::cpu
