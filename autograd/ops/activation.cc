#include "autograd/ops/activation.h"

#include "autograd/ops/arithmetic.h"
#include "autograd/ops/internal.h"

namespace coppice {
namespace {

using internal::unary_op;
using kernel::UnaryOp;

Variable softmax_op(const char* op, bool logarithm, const Variable& x, int axis) {
  if (x.dtype() == DType::kInt64) {
    const Variable exact = cast(x, internal::exact_enough_for(x.dtype()));
    return cast(softmax_op(op, logarithm, exact, axis), DType::kFloat32);
  }
  axis = resolve_axis(op, x.shape(), axis);
  const DType dtype = accumulator_of(internal::at_least_floating(x.dtype()));
  // The kernel works on rows, so the axis goes last and comes back afterwards.
  const Tensor moved = x.value().transpose(axis, -1);
  const Shape folded = internal::fold_around(moved.shape(), moved.rank() - 1);
  const Tensor input = moved.reshape({folded[0], folded[1]}).to(dtype).contiguous();
  const Tensor output = input.empty_like(dtype);
  x.runtime().launch(kernel::Softmax{.logarithm = logarithm, .input = input, .output = output});

  const Tensor result = output.reshape(moved.shape()).transpose(axis, -1);
  return record_op(op, result, {x}, {output}, [logarithm, axis](Backward& pass) {
    const Tensor& rows = pass.saved(0);
    const Tensor grad = pass.grad().transpose(axis, -1).contiguous();
    const Tensor grad_input = rows.empty_like(rows.dtype());
    grad.runtime().launch(kernel::SoftmaxBackward{.logarithm = logarithm,
                                                  .grad_output = grad.reshape(rows.shape()),
                                                  .output = rows,
                                                  .grad_input = grad_input});
    pass.set(0, grad_input.reshape(grad.shape()).transpose(axis, -1));
  });
}

}  // namespace

Variable relu(const Variable& x) {
  return is_floating(x.dtype()) ? unary_op("relu", UnaryOp::kRelu, x) : maximum(x, 0);
}

Variable leaky_relu(const Variable& x, double negative_slope) {
  return unary_op("leaky_relu", UnaryOp::kLeakyRelu, x, negative_slope);
}

Variable gelu(const Variable& x) { return unary_op("gelu", UnaryOp::kGelu, x); }

Variable sigmoid(const Variable& x) { return unary_op("sigmoid", UnaryOp::kSigmoid, x); }

Variable tanh(const Variable& x) { return unary_op("tanh", UnaryOp::kTanh, x); }

Variable softmax(const Variable& x, Axis axis) { return softmax_op("softmax", false, x, axis); }

Variable log_softmax(const Variable& x, Axis axis) {
  return softmax_op("log_softmax", true, x, axis);
}

}  // namespace coppice
