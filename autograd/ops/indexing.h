#pragma once

#include <cstdint>

#include "autograd/ops/axis.h"
#include "autograd/variable.h"

// Indices are int64 or uint8. One outside its axis, a negative one included, is an Error: on an
// asynchronous device, when that is next waited for.
namespace coppice {

// Views, which share the memory of `x`. Unlike Python's, a slice must lie within the axis.
Variable slice(const Variable& x, Axis axis, int64_t begin, int64_t end, int64_t step = 1);
// Drops the axis. A negative `index` counts from the end.
Variable select(const Variable& x, Axis axis, int64_t index);

// Along axis 0: result[j, ...] = x[indices[j], ...].
Variable index_select(const Variable& x, Axis axis, const Variable& indices);

// Along axis 1: result[i, j] = x[i, indices[i, j]]. `indices` has the rank of `x`, and is no larger
// on the other axes.
Variable gather(const Variable& x, Axis axis, const Variable& indices);

// The rows of `table` [rows, width] for `indices` of any shape, as [..., width].
Variable embedding(const Variable& indices, const Variable& table);

}  // namespace coppice
