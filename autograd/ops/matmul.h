#pragma once

#include "autograd/variable.h"

// Under Autocast these run in bf16, and an fp32 operand's gradient is never rounded to bf16.
namespace coppice {

// [..., m, k] x [..., k, n], where the leading axes broadcast. A vector counts as one row on the
// left or one column on the right, and the result lacks that axis.
Variable matmul(const Variable& a, const Variable& b);

// x [..., in] times the transpose of `weight` [out, in], plus `bias` [out] if given.
Variable linear(const Variable& x, const Variable& weight, const Variable& bias = {});

}  // namespace coppice
