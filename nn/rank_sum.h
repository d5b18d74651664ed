#pragma once

#include <cstdint>
#include <vector>

#include "tensor/tensor.h"

namespace coppice::nn {

// All that pruning and clipping need to know of other ranks, when each holds only a slice of the
// weights. `dist` implements it. Every rank must make the same calls in the same order.
class RankSum {
 public:
  virtual ~RankSum() = default;
  // Replaces each value by its sum over the ranks.
  virtual void sum(std::vector<int64_t>& values) = 0;
  // The same on the device, where the host does not wait for it and a step may capture it.
  virtual void sum(const Tensor& values) = 0;
  // Slices are ordered by rank.
  virtual int rank() const = 0;
  virtual int size() const = 0;
};

// For a rank that holds every weight.
class NoOtherRanks final : public RankSum {
 public:
  void sum(std::vector<int64_t>&) override {}
  void sum(const Tensor&) override {}
  int rank() const override { return 0; }
  int size() const override { return 1; }
};

}  // namespace coppice::nn
