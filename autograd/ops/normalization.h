#pragma once

#include "autograd/variable.h"

namespace coppice {

// What may follow a normalisation within the same pass over memory, in this order.
struct NormFusion {
  Variable residual;  // Added if given. It has the input's shape.
  bool relu = false;
};

struct BatchNormOptions {
  bool training = true;
  double momentum = 0.1;
  double epsilon = 1e-5;
  NormFusion fusion;
};

// Normalises each channel of `x`: [N, C], [N, C, L] or [N, C, H, W]. The other tensors are [C], and
// the running statistics are fp32, or fp64 for fp64. The result has the dtype of `x`.
//
// In training it uses the batch's statistics, and updates the running ones in place, if given.
// Unlike PyTorch's, it accepts fewer than two values per channel, and then updates nothing.
Variable batch_norm(const Variable& x, const Variable& weight, const Variable& bias,
                    const Tensor& running_mean, const Tensor& running_variance,
                    const BatchNormOptions& options = {});

}  // namespace coppice
