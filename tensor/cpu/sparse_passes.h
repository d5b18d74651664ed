#pragma once

#include "tensor/cpu/context.h"
#include "tensor/cpu/sparse_plan.h"

// The three passes of a pruned convolution or linear layer, at a cost that follows its live weights.
namespace coppice::cpu::sparse {

// The forward pass or the input's gradient, as the plan's direction says.
void apply_weights(Context& context, const SparsePlan& plan, const ConvLayer& layer);
// Takes the forward plan. The gradient of a pruned weight is 0.
void backward_weight(Context& context, const SparsePlan& plan, const ConvLayer& layer);

}  // namespace coppice::cpu::sparse
