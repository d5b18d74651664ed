#include "autograd/generator.h"
#include "autograd/ops/internal.h"
#include "base/text.h"
#include "tensor/backend/backend.h"

namespace coppice {
namespace {

using internal::unary_op;
using kernel::UnaryOp;

Variable softmax_op(const char* op, bool logarithm, const Variable& x, int axis) {
  if (x.dtype() == DType::kInt64) {
    const Variable exact = cast(x, internal::exact_enough_for(x.dtype()));
    return cast(softmax_op(op, logarithm, exact, axis), DType::kFloat32);
  }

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

// An image's features are numbered in channels-last order, whatever its strides.
Tensor drop(const Tensor& x, double probability, uint64_t layer_key, const Tensor& position) {
  constexpr Layout kLayout = Layout::kChannelsLast;
  const int64_t samples = x.rank() == 0 ? 1 : x.size(0);
  const Shape rows{samples, samples == 0 ? 0 : x.count() / samples};
  const Tensor input = x.contiguous(kLayout).flat().reshape(rows);
  const Tensor output = input.empty_like(x.dtype());
  x.runtime().launch(kernel::Dropout{.probability = probability,
                                     .layer_key = layer_key,
                                     .position = position,
                                     .input = input,
                                     .output = output});
  return output.unflatten(x.shape(), kLayout);
}

}  // namespace

Variable relu(const Variable& x) {
  return TracedOp(OpKind::kRelu, {x})
      .result(is_floating(x.dtype()) ? unary_op("relu", UnaryOp::kRelu, x) : maximum(x, 0));
}

Variable leaky_relu(const Variable& x, double negative_slope) {
  return TracedOp(OpKind::kLeakyRelu, {x})
      .result(unary_op("leaky_relu", UnaryOp::kLeakyRelu, x, negative_slope),
              {{"negative_slope", negative_slope}});
}

Variable gelu(const Variable& x) { return unary_op(OpKind::kGelu, UnaryOp::kGelu, x); }

Variable relu6(const Variable& x) { return unary_op(OpKind::kRelu6, UnaryOp::kRelu6, x); }

Variable silu(const Variable& x) { return unary_op(OpKind::kSilu, UnaryOp::kSilu, x); }

Variable hardswish(const Variable& x) {
  return unary_op(OpKind::kHardswish, UnaryOp::kHardswish, x);
}

Variable hardsigmoid(const Variable& x) {
  return unary_op(OpKind::kHardsigmoid, UnaryOp::kHardsigmoid, x);
}

Variable sigmoid(const Variable& x) { return unary_op(OpKind::kSigmoid, UnaryOp::kSigmoid, x); }

Variable tanh(const Variable& x) { return unary_op(OpKind::kTanh, UnaryOp::kTanh, x); }

Variable softmax(const Variable& x, Axis axis) {
  axis = resolve_axis("softmax", x.shape(), axis);
  const TracedOp traced(OpKind::kSoftmax, {x});
  return traced.result(softmax_op("softmax", false, x, axis), {{"axis", axis}});
}

Variable log_softmax(const Variable& x, Axis axis) {
  axis = resolve_axis("log_softmax", x.shape(), axis);
  const TracedOp traced(OpKind::kLogSoftmax, {x});
  return traced.result(softmax_op("log_softmax", true, x, axis), {{"axis", axis}});
}

Variable dropout(const Variable& x, double probability, std::string_view layer) {
  if (!(probability >= 0 && probability <= 1)) {
    fail_fmt("dropout: the probability must be from 0 to 1, not {}", probability);
  }
  if (!is_floating(x.dtype())) fail_fmt("dropout: {} {} is not floating", x.dtype(), x.shape());
  if (probability == 0) return x;
  const TracedOp traced(OpKind::kDropout, {x});
  if (probability == 1) return traced.result(x * 0, {{"probability", probability}});

  // Backward draws the same numbers again instead of keeping a mask.
  const Draw draw = next_draw(x.runtime(), layer);
  auto backward = [probability, layer_key = draw.layer_key](Backward& pass) {
    pass.set(0, drop(pass.grad(), probability, layer_key, pass.saved(0)));
  };
  return traced.result(
      record_op("dropout", drop(x.value(), probability, draw.layer_key, draw.position), {x},
                {draw.position}, backward),
      {{"probability", probability}});
}

}  // namespace coppice
