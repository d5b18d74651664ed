#pragma once

#include <concepts>
#include <string>

namespace coppice {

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

}  // namespace coppice
