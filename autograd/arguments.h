#pragma once

#include <array>
#include <concepts>
#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string>
#include <type_traits>

#include "autograd/variable.h"

// The small types that ops take, each of which converts from what one would write in Python.
namespace coppice {

// An argument that may be a variable, a tensor, a parameter or a plain number.
//
// Two variables broadcast against each other, and promote to the later of their dtypes. A number
// takes the dtype of a floating variable. Beside any other, it counts as int64 or as fp32.
struct Operand {
  template <class T>
    requires std::is_convertible_v<const T&, Variable>
  Operand(const T& value) : variable(value), dtype(variable.dtype()) {}

  template <class T>
    requires std::is_arithmetic_v<T>
  Operand(T value)
      : is_number(true),
        number(static_cast<double>(value)),
        integer(std::is_integral_v<T> ? static_cast<int64_t>(value) : 0),
        dtype(std::is_integral_v<T> ? DType::kInt64 : DType::kFloat32) {}

  Variable variable;
  bool is_number = false;
  double number = 0;
  int64_t integer = 0;  // The same number, if it is an integer: a double holds only 53 bits.
  DType dtype;
};

// C++ would turn these into an int without a word, so max(x, 0.5) and sum(x, true) would compile.
template <class T>
concept NotAnAxis = std::floating_point<T> || std::same_as<T, bool>;

// One axis of an op's operand. A negative one counts from the end.
class Axis {
 public:
  Axis(int axis) : axis_(axis) {}
  Axis(NotAnAxis auto) = delete;  // An axis is an integer.

  operator int() const { return axis_; }

 private:
  int axis_;
};

inline std::string to_string(Axis axis) { return std::to_string(int{axis}); }

// What to reduce over: 1, {0, -1}, or by default every axis.
struct Axes {
  Axes() = default;
  Axes(int axis) : listed(Shape{axis}) {}
  Axes(NotAnAxis auto) = delete;  // For the larger of x and a number, call maximum().
  Axes(std::initializer_list<int64_t> axes) : listed(Shape(axes)) {}

  std::optional<Shape> listed;
};

// A window, stride or padding: 3, or {3, 1}.
struct Size2d {
  Size2d(int64_t both) : height(both), width(both) {}
  Size2d(int64_t rows, int64_t columns) : height(rows), width(columns) {}

  std::array<int64_t, 2> pair() const { return {height, width}; }

  int64_t height;
  int64_t width;
};

}  // namespace coppice
