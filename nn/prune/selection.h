#pragma once

#include <cstdint>
#include <vector>

#include "nn/prune/prune.h"
#include "nn/slices.h"

// Chooses weights by their scores.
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

// A flat bool tensor, true for the best `kept` live weights of each group. Of equals, the later
// stay. A collective under FSDP, where a slice may end within a group.
Tensor best_in_groups(const Parameter& weight, const ScoredSlice& slice, const Pattern& pattern);

}  // namespace coppice::nn
