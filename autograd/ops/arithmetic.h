#pragma once

#include <cmath>
#include <concepts>
#include <cstdint>

#include "autograd/ops/operand.h"

// Elementwise arithmetic. operand.h has the rules for broadcasting and promotion. bool and uint8
// are computed as int64; division, exp, log and sqrt turn any integer into fp32.
namespace coppice {

namespace internal {
Variable integer_pow(const Variable& x, int64_t exponent);
}  // namespace internal

// Without these, the overloads below would hide the C library's from code in this namespace.
using std::abs;
using std::exp;
using std::log;
using std::pow;
using std::sqrt;

Variable operator+(const Operand& a, const Operand& b);
Variable operator-(const Operand& a, const Operand& b);
Variable operator*(const Operand& a, const Operand& b);
Variable operator/(const Operand& a, const Operand& b);
Variable operator-(const Variable& x);

// A NaN wins. Equal operands share the gradient.
Variable maximum(const Operand& a, const Operand& b);
Variable minimum(const Operand& a, const Operand& b);

// Of each element. The logarithm is the natural one.
Variable abs(const Variable& x);
Variable exp(const Variable& x);
Variable log(const Variable& x);
// An integer to the power of an integer from 0 up is int64, and to any other power fp32.
Variable pow(const Variable& x, double exponent);
Variable pow(const Variable& x, std::integral auto exponent) {
  return internal::integer_pow(x, exponent);
}
Variable sqrt(const Variable& x);

// Gradients pass between floating dtypes only.
Variable cast(const Variable& x, DType dtype);

}  // namespace coppice
