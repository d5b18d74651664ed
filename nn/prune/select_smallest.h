#pragma once

#include <cstdint>
#include <vector>

#include "nn/rank_sum.h"
#include "tensor/tensor.h"

namespace coppice::nn {

// This rank's part of one layer: flat tensors of one length, which may be 0.
struct ScoredSlice {
  Tensor scores;  // Compared in fp32, unless some layer's are fp64. A NaN counts as the largest.
  Tensor mask;    // bool
  bool ignores_sign = true;
};

// Clears the masks of exactly `count` live weights: those with the smallest scores over all layers
// and ranks. Among equal scores, earlier layers go first, and then earlier elements, so the choice
// does not depend on how layers are sliced. Every rank passes one slice for each layer.
void mask_smallest(const std::vector<ScoredSlice>& slices, int64_t count, RankSum& ranks);

}  // namespace coppice::nn
