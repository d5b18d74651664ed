#pragma once

#include "tensor/cpu/kernels/conv_algorithm.h"
#include "tensor/cpu/sparse/plan.h"

namespace coppice::cpu {

// A pruned convolution or linear layer, at a cost that follows its live weights. It gathers a group
// of patches into planes, applies the plan's list of weights, and scatters the result back. The
// gradient of a pruned weight is 0.
class SparseConvolution final : public ConvAlgorithm {
 public:
  using ConvAlgorithm::ConvAlgorithm;

  bool suits(const ConvCall& call) override;
  void run(const ConvCall& call) override;
  // Both gradients read the output's gradient, so one pass gathers it for the two. In place of
  // run(), when suits() has accepted the call for the input's gradient.
  void run_backward(const ConvLayer& for_input, const ConvLayer& for_weight);

 private:
  SparsePlanner planner_{context_};
  const SparsePlan* plan_ = nullptr;  // The one that suits() found.
};

}  // namespace coppice::cpu
