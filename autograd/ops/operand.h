#pragma once

#include <cstdint>
#include <type_traits>

#include "autograd/variable.h"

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

}  // namespace coppice
