#pragma once

#include <functional>
#include <vector>

#include "autograd/variable.h"

namespace coppice {

// What an op's backward works with. Ops that it calls record nothing, and are not autocast.
class Backward {
 public:
  // The gradient of the op's result, in its shape and dtype but with any strides. Others may hold
  // it too, so change it in place only if is_sole_owner().
  const Tensor& grad() const { return grad_; }
  const Tensor& saved(size_t index) const;
  bool needs(size_t input) const;
  // The gradient of an input, in that input's shape; the engine converts the dtype. Setting one
  // that is not needed is harmless.
  void set(size_t input, const Variable& grad);

 private:
  friend class OpNode;
  Backward(const Node& node, Tensor grad, std::vector<Tensor> saved);

  const Node& node_;
  Tensor grad_;
  std::vector<Tensor> saved_;
  std::vector<Tensor> input_grads_;
};

// Makes `result` differentiable. Every op is written with this, ours and yours:
//
//   Variable square(const Variable& x) {
//     const Variable result = x.detach() * x.detach();
//     return record_op("square", result.value(), {x}, {x.value()}, [](Backward& pass) {
//       pass.set(0, pass.grad() * pass.saved(0) * 2);
//     });
//   }
//
// `name` is a string literal. `inputs` and `saved` may hold undefined entries. Tensors that
// backward needs go in `saved`, and not in the lambda: there they pass through SavedTensorHook, are
// checked against changes in place, and are freed as soon as backward has passed.
//
// gradcheck() tests the backward. In a traced graph, the op is of unknown kind and has this name.
Variable record_op(const char* name, Tensor result, const std::vector<Variable>& inputs,
                   const std::vector<Tensor>& saved, std::function<void(Backward&)> backward);

}  // namespace coppice
