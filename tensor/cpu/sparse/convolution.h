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
  bool applies_norms(const ConvCall& call) const override {
    return call.layer.input.is_interleaved;
  }
  bool joins_gradients(const ConvCall&) const override { return true; }
  void run_backward(const ConvLayer& for_input, const ConvLayer& for_weight) override;

  // Of a forward call on plain images, whose data it does not read.
  bool gains_by_interleaving(const ConvCall& call);

 private:
  int lanes() const { return context_.loops.lanes; }

  SparsePlanner planner_{context_};
  const SparsePlan* plan_ = nullptr;  // The one that suits() found.
};

}  // namespace coppice::cpu
