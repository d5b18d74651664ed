#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "tensor/cpu/kernels/conv_algorithm.h"
#include "tensor/cpu/sparse/loops.h"

namespace coppice::cpu {

// How one direction of a convolution is cut into patches, from its shape alone.
//
// Under a stride, pixels are sorted by their remainder, so that each tap of the filter always pairs
// adjacent slots of the source with adjacent slots of the target.
struct SparseLayout {
  // Where a strip's first pixel is in a plane, in floats.
  struct Tap {
    uint32_t source;
    uint32_t target;
  };

  // None for a layer that the sparse loops cannot do.
  static std::optional<SparseLayout> of(const ConvLayer& layer, Direction direction, int lanes);

  // Sets of as many patches as there are lanes.
  int64_t groups(int64_t images) const;

  Direction direction;
  int lanes;
  Patching patching;
  Window source;
  Window target;
  std::vector<Tap> taps;
  // Where the target's parts start in a plane: one for each pair of remainders.
  std::vector<uint32_t> target_parts;
};

}  // namespace coppice::cpu
