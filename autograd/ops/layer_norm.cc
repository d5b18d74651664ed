#include "autograd/ops/internal.h"
#include "base/text.h"
#include "tensor/backend/backend.h"

namespace coppice {
namespace {

enum Saved { kInput, kWeight, kMean, kInverseDeviation };

void layer_norm_backward(Backward& pass) {
  const Tensor& input = pass.saved(kInput);
  const Tensor& weight = pass.saved(kWeight);
  const Tensor grad = pass.grad().contiguous().reshape(input.shape());
  const Tensor grad_input = input.empty_like(input.dtype());
  const Tensor grad_weight = weight.empty_like(weight.dtype());
  const Tensor grad_bias = weight.empty_like(weight.dtype());
  grad.runtime().launch(
      kernel::LayerNormBackward{.statistics = {pass.saved(kMean), pass.saved(kInverseDeviation)},
                                .weight = weight,
                                .input = input,
                                .grad_output = grad,
                                .grad_input = grad_input,
                                .grad_weight = grad_weight,
                                .grad_bias = grad_bias});
  pass.set(0, grad_input.reshape(pass.grad().shape()));
  pass.set(1, grad_weight);
  pass.set(2, grad_bias);
}

}  // namespace

Variable layer_norm(const Variable& x, const Variable& weight, const Variable& bias,
                    double epsilon) {
  const TracedOp traced(OpKind::kLayerNorm, {x, weight, bias});
  Runtime& runtime = internal::common_runtime("layer_norm", {&x, &weight, &bias});
  if (x.rank() == 0 || x.size(-1) == 0 || !is_floating(x.dtype())) {
    fail_fmt("layer_norm: the input must be floating [..., n] with n > 0, not {} {}", x.dtype(),
             x.shape());
  }
  const int64_t n = x.size(-1);
  if (weight.shape() != Shape{n} || bias.shape() != Shape{n}) {
    fail_fmt("layer_norm: input {} does not fit weight {} and bias {}", x.shape(), weight.shape(),
             bias.shape());
  }
  const DType wide = accumulator_of(x.dtype());
  const Tensor input = x.value().contiguous().reshape({x.shape().count() / n, n});
  const Tensor scale = weight.value().to(wide).contiguous();
  const Tensor shift = bias.value().to(wide).contiguous();
  const Tensor mean = Tensor::empty(runtime, {input.size(0)}, {wide});
  const Tensor inverse_deviation = mean.empty_like(wide);
  const Tensor output = input.empty_like(x.dtype());
  runtime.launch(kernel::LayerNorm{.epsilon = epsilon,
                                   .weight = scale,
                                   .bias = shift,
                                   .input = input,
                                   .statistics = {mean, inverse_deviation},
                                   .output = output});
  return traced.result(record_op("layer_norm", output.reshape(x.shape()), {x, weight, bias},
                                 {input, scale, mean, inverse_deviation}, layer_norm_backward),
                       {{"epsilon", epsilon}});
}

}  // namespace coppice
