#pragma once

#include <cstdint>

#include "autograd/ops/size2d.h"
#include "autograd/variable.h"

namespace coppice {

struct ConvOptions {
  Size2d stride = 1;
  Size2d padding = 0;
  Size2d dilation = 1;
  int64_t groups = 1;
};

// Of images [N, in, H, W] by `weight` [out, in / groups, kH, kW], plus `bias` [out] if given. The
// result is channels-last. Under Autocast it runs in bf16, and the gradients of the weight and the
// bias are never rounded to bf16.
Variable conv2d(const Variable& x, const Variable& weight, const Variable& bias = {},
                const ConvOptions& options = {});

}  // namespace coppice
