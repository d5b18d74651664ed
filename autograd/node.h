#pragma once

#include <memory>
#include <vector>

#include "autograd/hook.h"
#include "tensor/tensor.h"

namespace coppice {

class Remake;

// One entry on the tape: what turns the gradient of a value into those of the values it came from.
class Node {
 public:
  Node(const char* op_name, const Shape& value_shape, DType value_dtype)
      : name(op_name), shape(value_shape), dtype(value_dtype) {}
  Node(const Node&) = delete;
  Node& operator=(const Node&) = delete;
  virtual ~Node();

  // One gradient for each input, undefined where there is none.
  virtual std::vector<Tensor> backward(Tensor grad) = 0;

  const char* const name;
  const Shape shape;
  const DType dtype;
  std::vector<std::shared_ptr<Node>> inputs;  // Null for a constant.
  HookList<Tensor(const Tensor&)> gradient_hooks;
  std::weak_ptr<Remake> remake;  // If the value is cheaper to compute again than to keep.
};

}  // namespace coppice
