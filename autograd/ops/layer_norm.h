#pragma once

#include "autograd/variable.h"

namespace coppice {

// Normalises `x` [..., n] along its last axis, then scales by `weight` [n] and adds `bias` [n]. The
// result has the dtype of `x`; for bf16, the statistics are fp32.
Variable layer_norm(const Variable& x, const Variable& weight, const Variable& bias,
                    double epsilon = 1e-5);

}  // namespace coppice
