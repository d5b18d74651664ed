#pragma once

#include <cmath>

#include "autograd/ops/axis.h"
#include "autograd/variable.h"

namespace coppice {

// Without this, the overload below would hide the C library's from code in this namespace.
using std::tanh;

// Of integers, int64. The others turn an integer into fp32.
Variable relu(const Variable& x);
Variable leaky_relu(const Variable& x, double negative_slope = 0.01);
// The exact form, with erf: x times the probability that a standard normal value is below x.
Variable gelu(const Variable& x);
Variable sigmoid(const Variable& x);
Variable tanh(const Variable& x);

// Of bf16, these give fp32.
Variable softmax(const Variable& x, Axis axis = -1);
Variable log_softmax(const Variable& x, Axis axis = -1);

}  // namespace coppice
