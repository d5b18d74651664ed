#pragma once

#include <initializer_list>
#include <optional>

#include "autograd/ops/axis.h"
#include "autograd/variable.h"

namespace coppice {

// What to reduce over: 1, {0, -1}, or by default every axis.
struct Axes {
  Axes() = default;
  Axes(int axis) : listed(Shape{axis}) {}
  Axes(NotAnAxis auto) = delete;  // For the larger of x and a number, call maximum().
  Axes(std::initializer_list<int64_t> axes) : listed(Shape(axes)) {}

  std::optional<Shape> listed;
};

// With `keepdim`, the reduced axes stay, with size 1. bf16 is accumulated in fp32.

// Of bool or integers, int64.
Variable sum(const Variable& x, const Axes& axes = {}, bool keepdim = false);
// Of no elements, NaN.
Variable mean(const Variable& x, const Axes& axes = {}, bool keepdim = false);
// Divides by the count less `correction`: 1 is unbiased, and 0 gives the mean squared deviation.
Variable variance(const Variable& x, const Axes& axes = {}, bool keepdim = false,
                  int64_t correction = 1);

// A NaN wins, and otherwise the first of equals, which takes the whole gradient. The reduced axes
// must not be empty.
Variable max(const Variable& x, const Axes& axes = {}, bool keepdim = false);
Variable min(const Variable& x, const Axes& axes = {}, bool keepdim = false);
// The winner's place, as int64. Over several axes, it counts through them in row-major order.
Variable argmax(const Variable& x, const Axes& axes = {}, bool keepdim = false);
Variable argmin(const Variable& x, const Axes& axes = {}, bool keepdim = false);

}  // namespace coppice
