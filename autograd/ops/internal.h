#pragma once

#include <initializer_list>

#include "autograd/node.h"
#include "autograd/ops/ops.h"
#include "autograd/record_op.h"
#include "autograd/tracer.h"
#include "base/error.h"
#include "tensor/backend/elementwise.h"

// What the families of ops share. `op` is the name that errors start with.
namespace coppice::internal {

// The runtime of all the operands. Undefined ones are passed over.
Runtime& common_runtime(const char* op, std::initializer_list<const Variable*> operands);

// `dtype` if it is floating, or else fp32.
constexpr DType at_least_floating(DType dtype) {
  return is_floating(dtype) ? dtype : DType::kFloat32;
}

// `dtype` if kernels can add and compare it, or else int64.
constexpr DType at_least_int64(DType dtype) { return is_floating(dtype) ? dtype : DType::kInt64; }

// The dtype in which to sum or compare values of `dtype` for a floating result. fp32 would round
// integers from 2^24 on, and lose the differences between them.
constexpr DType exact_enough_for(DType dtype) {
  return dtype == DType::kInt64 ? DType::kFloat64 : accumulator_of(at_least_floating(dtype));
}

DType promoted_dtype(const Operand& a, const Operand& b);

// A number becomes a tensor of rank 0.
Tensor tensor_of(const Operand& operand, Runtime& runtime, DType dtype);

// Room for the result of an elementwise op, laid out like the first operand of the full shape.
Tensor empty_result(const Shape& shape, DType dtype, std::initializer_list<const Tensor*> operands);

// The dtype in which a convolution or matrix product runs, under the present Autocast.
DType product_dtype(const char* op, const Variable& a, const Variable& b);

// For a list of saved tensors: `tensor` if `user` will get a gradient, or else nothing.
inline Tensor saved_for(const Variable& user, const Tensor& tensor) {
  return user.requires_grad() ? tensor : Tensor();
}

// The pruning mask of `weight`: undefined unless it is a pruned parameter.
Tensor mask_of(const Variable& weight);

// Where an op writes the gradient of `weight`: the leaf's own buffer, if that saves a copy.
class GradientBuffer {
 public:
  explicit GradientBuffer(const Variable& weight)
      : node_(Node::of(weight)), shape_(weight.shape()) {}
  Tensor take(Runtime& runtime, const TensorOptions& options) const;
  // Undefined unless some of the gradient may be skipped. Ask during backward: dense gradients may
  // have been asked for since the forward pass.
  Tensor mask() const;

 private:
  std::weak_ptr<Node> node_;
  Shape shape_;
};

// As an attribute in a traced graph.
inline Shape shape_of(Size2d size) { return {size.height, size.width}; }

// Indices or labels, as int64.
Tensor as_indices(const char* op, const Variable& indices);

// A differentiable kernel::Unary.
Variable unary_op(const char* op, kernel::UnaryOp kind, const Variable& x, double alpha = 0);
// The same, where that is the whole op.
inline Variable unary_op(OpKind op, kernel::UnaryOp kind, const Variable& x) {
  return TracedOp(op, {x}).result(unary_op(to_string(op), kind, x));
}

// The backward of broadcasting: sums `grad` down to `shape`. Sums of bf16 are fp32.
Tensor sum_to_shape(const Tensor& grad, const Shape& shape);

// A differentiable kernel::Gather, of `x` [outer, n, inner] by int64 `index` [outer, m, inner].
Variable gather_middle(const char* op, const Variable& x, const Tensor& index);

// [the count of the axes before `axis`, its size, the count of those after it]
Shape fold_around(const Shape& shape, int axis);

// For permute(): turns [N, C, ...] of this rank into [N, ..., C], or back.
Shape channels_to_end(int rank);
Shape channels_from_end(int rank);

}  // namespace coppice::internal
