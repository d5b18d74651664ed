#pragma once

#include <cstdint>
#include <vector>

#include "tensor/types/shape.h"

// How many weights stay, and where.
namespace coppice::nn {

// `fraction` of `count`. Halves round to even, as in torch.nn.utils.prune.
int64_t share_of(int64_t count, double fraction);

// Shares `kept` weights among layers in proportion to the sum of each one's sizes, which is the
// Erdos-Renyi-kernel rule (Evci et al., 2020). None gets more than is `live` in it.
std::vector<int64_t> erk_counts(const std::vector<Shape>& shapes, const std::vector<int64_t>& live,
                                int64_t kept);

// The sparsity when `progress`, from 0 to 1, of a gradual pruning is done (Zhu and Gupta, 2017).
double cubic_sparsity(double first, double last, double progress);

}  // namespace coppice::nn
