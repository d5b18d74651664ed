#pragma once

#include <cstdint>

#include "tensor/cpu/onednn.h"

namespace coppice::cpu {

// How one pass of a convolution is cut into tiles, from its shape alone.
//
// Where images outweigh the weights, a tile is some images: all tiles share one packing of the
// weights, and each gives a partial weight gradient. Where the weights are larger, as in a ResNet's
// last stage, a tile is some channels: it packs only its own weights, and needs no partial sums.
struct ConvTiling {
  explicit ConvTiling(const onednn::ConvProblem& problem);

  int64_t tiles() const { return (extent + step - 1) / step; }
  onednn::ConvProblem tile(int64_t index) const;

  onednn::ConvProblem whole;
  bool by_channels = false;  // Of the input in kBackwardInput, and otherwise of the output.
  int64_t extent;            // Images or channels: in all, and in each tile but the last.
  int64_t step;
};

}  // namespace coppice::cpu
