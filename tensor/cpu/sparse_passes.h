#pragma once

#include <optional>

#include "tensor/cpu/context.h"
#include "tensor/cpu/sparse_plan.h"

// The passes of a pruned convolution or linear layer, at a cost that follows its live weights.
namespace coppice::cpu {

// The source and the target are as the plan's direction says. Both gradients read the same source,
// the output's gradient, so one pass can give them both.
struct SparsePass {
  // target = source convolved with weight
  struct Application {
    Images weight;
    Images target;
  };
  // Its gradient, given the two sides of the layer. That of a pruned weight is 0.
  struct Correlation {
    Images other_side;
    Images grad_weight;
  };

  // The forward pass, or the input's gradient alone.
  static SparsePass applying(const ConvLayer& layer, Direction direction) {
    return {layer.source(direction), Application{layer.weight, layer.target(direction)}};
  }
  // The weight's gradient alone, with a plan for Direction::kBackward.
  static SparsePass correlating(const ConvLayer& layer) {
    return {layer.output, std::nullopt, Correlation{layer.input, layer.weight}};
  }

  void run(Context& context, const SparsePlan& plan) const;

  Images source;
  std::optional<Application> application;
  std::optional<Correlation> correlation;
};

}  // namespace coppice::cpu
