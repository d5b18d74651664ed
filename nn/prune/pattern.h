#pragma once

#include <cstdint>

#include "nn/parameter.h"
#include "nn/prune/select_smallest.h"

namespace coppice::nn {

// N:M sparsity: `kept` of every `group` neighbouring input channels or features stay.
struct Pattern {
  // Weights are channels-last, so a group is a run of elements in memory.
  bool fits(const Shape& weight) const { return weight.rank() > 1 && weight[1] % group == 0; }
  double sparsity() const { return 1 - static_cast<double>(kept) / static_cast<double>(group); }

  int64_t kept = 2;
  int64_t group = 4;
};

// A flat bool tensor, true for the best `kept` live weights of each group. Of equals, the later
// stay. A collective under FSDP, where a slice may end within a group.
Tensor best_in_groups(const Parameter& weight, const ScoredSlice& slice, const Pattern& pattern);

}  // namespace coppice::nn
