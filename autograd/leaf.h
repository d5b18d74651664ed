#pragma once

#include <memory>

#include "autograd/node.h"

namespace coppice {

// Where the tape ends and gradients accumulate.
class Leaf final : public Node, public std::enable_shared_from_this<Leaf> {
 public:
  Leaf(const Shape& value_shape, DType value_dtype, Layout layout)
      : Node("leaf", value_shape, value_dtype), layout_(layout) {}

  std::vector<Tensor> backward(Tensor grad) override;

  // The buffer, if an op may compute its gradient right there; or else undefined. Only one op may.
  Tensor lend_buffer(const TensorOptions& options);

  // Declares that a gradient has been written or added to the buffer.
  void note_gradient();

  // Undefined until a gradient arrives.
  Tensor grad() const { return has_grad ? buffer : Tensor(); }

  // Where the gradient is kept: allocated when the first arrives, unless someone set it before.
  Tensor buffer;
  // Clearing this is all that zeroing takes, because the next gradient then overwrites the buffer.
  bool has_grad = false;
  HookList<void()> accumulated_hooks;
  // Optional: bool, laid out like the value, which is 0 wherever this is false. Products skip those
  // places, and unless `wants_dense_grad`, they may leave their part of the gradient there out.
  Tensor mask;
  bool wants_dense_grad = false;

  // What the buffer holds where the mask is false.
  enum class PrunedGrad { kTrue, kPartial, kZero };
  PrunedGrad pruned_grad = PrunedGrad::kTrue;

 private:
  Layout layout_;
  bool is_lent_ = false;
};

}  // namespace coppice
