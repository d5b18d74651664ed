#pragma once

#include <functional>
#include <memory>
#include <utility>

#include "tensor/tensor.h"

namespace coppice {

class Node;

// Keeps a callback registered for as long as it lives.
using Hook = std::shared_ptr<void>;

// A tensor, and the record of how it was computed. Ops take and return variables; a Tensor converts
// to a constant one. The record grows as ops run, so it may differ for every sample and rank.
class Variable {
 public:
  // Undefined: it stands for an operand left out.
  Variable() = default;
  Variable(Tensor constant) : value_(std::move(constant)) {}
  // A variable whose gradient backward() accumulates. `value` must be floating.
  static Variable leaf(Tensor value);

  bool is_defined() const { return value_.is_defined(); }
  const Tensor& value() const { return value_; }
  Runtime& runtime() const { return value_.runtime(); }
  DType dtype() const { return value_.dtype(); }
  const Shape& shape() const { return value_.shape(); }
  int rank() const { return value_.rank(); }
  int64_t size(int axis) const { return value_.size(axis); }
  // Reads the value back, which waits for the device.
  double item() const { return value_.item(); }

  bool requires_grad() const;
  Variable detach() const { return value_; }
  // A leaf's gradient; undefined until backward() reaches it. Later passes write to the same
  // memory, so clone() it to keep it.
  Tensor grad() const;
  void zero_grad() const;

  // Adds this variable's gradient to every leaf that it depends on, and frees the record on the
  // way, so a second call is an error. `seed` may be left out if there is one element.
  void backward(const Tensor& seed = {}) const;

  // Calls `hook` with this variable's gradient during backward. It returns the gradient to go on
  // with, and must not change its argument in place.
  [[nodiscard]] Hook on_gradient(std::function<Tensor(const Tensor&)> hook) const;

 private:
  friend class Node;

  Tensor value_;
  std::shared_ptr<Node> node_;
};

inline std::ostream& operator<<(std::ostream& stream, const Variable& x) {
  return stream << x.value();
}

}  // namespace coppice
