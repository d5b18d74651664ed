#pragma once

#include "autograd/ops/operand.h"

// Elementwise comparisons, which give bool, and choices. operand.h has the rules for broadcasting
// and promotion.
namespace coppice {

// Not operator==, which C++ expects to give one bool.
Variable equal(const Operand& a, const Operand& b);
Variable not_equal(const Operand& a, const Operand& b);
Variable operator<(const Operand& a, const Operand& b);
Variable operator<=(const Operand& a, const Operand& b);
Variable operator>(const Operand& a, const Operand& b);
Variable operator>=(const Operand& a, const Operand& b);

// `a` where the bool `condition` holds, and `b` elsewhere.
Variable where(const Variable& condition, const Operand& a, const Operand& b);

// The gradient goes to `x` wherever it lies within the bounds, ends included.
Variable clamp(const Variable& x, const Operand& low, const Operand& high);

}  // namespace coppice
