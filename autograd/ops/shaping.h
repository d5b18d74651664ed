#pragma once

#include <vector>

#include "autograd/ops/axis.h"
#include "autograd/variable.h"

// Ops that rearrange elements. A negative axis counts from the end.
namespace coppice {

// These two keep the row-major order, and copy only if they must. One size may be -1.
Variable reshape(const Variable& x, const Shape& shape);
// Merges the axes from `first` to `last`, both included.
Variable flatten(const Variable& x, Axis first = 0, Axis last = -1);

// These give views, which share the memory of `x`.
Variable permute(const Variable& x, const Shape& axes);
Variable transpose(const Variable& x, Axis first, Axis second);
// The axis must have size 1.
Variable squeeze(const Variable& x, Axis axis);
Variable unsqueeze(const Variable& x, Axis axis);
Variable expand(const Variable& x, const Shape& shape);

// Joins along an axis that the parts have, or along a new one. Dtypes are promoted.
Variable cat(const std::vector<Variable>& parts, Axis axis = 0);
Variable stack(const std::vector<Variable>& parts, Axis axis = 0);

}  // namespace coppice
