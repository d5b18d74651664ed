// Kernels pass over the activations, as [N, pixels, C]. The statistics in between are only [N, C],
// and take ordinary ops.

#include "autograd/ops/internal.h"
#include "base/text.h"
#include "tensor/backend/backend.h"

namespace coppice {
namespace {

enum Saved { kInput, kWeight, kMean, kInverseDeviation };

Tensor to_pixels(const Tensor& x) {
  const Shape folded = internal::fold_around(x.shape(), 1);
  return x.permute(internal::channels_to_end(x.rank()))
      .contiguous()
      .reshape({folded[0], folded[2], folded[1]});
}

Tensor from_pixels(const Tensor& pixels, Shape shape) {
  shape.erase(1);
  shape.push_back(pixels.size(2));
  return pixels.reshape(shape).permute(internal::channels_from_end(shape.rank()));
}

// Turns each channel's sum over the pixels of `input` into the mean of its whole group.
Variable group_means(const Variable& sums, const Tensor& input, int64_t groups) {
  const Shape split{sums.size(0), groups, sums.size(1) / groups};
  const Variable means = mean(reshape(sums, split), 2, /*keepdim=*/true) / input.size(1);
  return means.value().expand(split).contiguous().reshape(sums.shape());
}

struct Sums {
  Tensor of_factor;
  Tensor of_products;
};

Sums centered_sums(const Tensor& input, const Tensor& center, const Tensor& factor = {}) {
  Sums sums{center.empty_like(center.dtype()), center.empty_like(center.dtype())};
  input.runtime().launch(
      kernel::CenteredSums{input, center, factor, sums.of_factor, sums.of_products});
  return sums;
}

// With g = grad * weight, x_hat = (x - mean) * inverse_deviation, and means over a group:
//   grad_x = inverse_deviation * (g - mean(g) - x_hat * mean(g * x_hat))
void group_norm_backward(Backward& pass, int64_t groups) {
  const Tensor& input = pass.saved(kInput);
  const Variable inverse_deviation = pass.saved(kInverseDeviation);
  const Tensor grad = to_pixels(pass.grad());
  const Sums sums = centered_sums(input, pass.saved(kMean), grad);
  const Variable by_x_hat = sums.of_products * inverse_deviation;
  pass.set(1, sum(by_x_hat, 0));
  pass.set(2, sum(sums.of_factor, 0));
  if (!pass.needs(0)) return;

  const Variable scale = inverse_deviation * pass.saved(kWeight);
  const Variable shift = -group_means(sums.of_factor * scale, input, groups);
  const Variable slope = -group_means(by_x_hat * scale, input, groups) * inverse_deviation;
  const Tensor grad_input = input.empty_like(input.dtype());
  grad.runtime().launch(kernel::ColumnAffine{.input = input,
                                             .center = pass.saved(kMean),
                                             .slope = slope.value(),
                                             .shift = shift.value(),
                                             .other = grad,
                                             .scale = scale.value(),
                                             .output = grad_input});
  pass.set(0, from_pixels(grad_input, pass.grad().shape()));
}

}  // namespace

Variable group_norm(const Variable& x, int64_t groups, const Variable& weight, const Variable& bias,
                    double epsilon) {
  const TracedOp traced(OpKind::kGroupNorm, {x, weight, bias});
  Runtime& runtime = internal::common_runtime("group_norm", {&x, &weight, &bias});
  if (x.rank() < 2 || internal::fold_around(x.shape(), 0)[2] == 0 || !is_floating(x.dtype())) {
    fail_fmt("group_norm: the input must be floating [N, C, ...], where only N may be 0, not {} {}",
             x.dtype(), x.shape());
  }
  const int64_t channels = x.size(1);
  if (groups < 1 || channels % groups != 0) {
    fail_fmt("group_norm: the channels of {} cannot be cut into {} groups", x.shape(), groups);
  }
  if (weight.shape() != Shape{channels} || bias.shape() != Shape{channels}) {
    fail_fmt("group_norm: input {} does not fit weight {} and bias {}", x.shape(), weight.shape(),
             bias.shape());
  }
  const DType wide = accumulator_of(x.dtype());
  const Tensor input = to_pixels(x.value());
  const Tensor sums = Tensor::empty(runtime, {x.size(0), channels}, {wide});
  runtime.launch(kernel::Sum{.input = input, .output = sums});
  const Tensor means = group_means(sums, input, groups).value();
  const Variable variances = group_means(centered_sums(input, means).of_products, input, groups);
  const Variable inverse_deviation = 1 / sqrt(variances + epsilon);

  const Tensor scale = weight.value().to(wide);
  const Variable slope = inverse_deviation * scale;
  const Tensor shift = bias.value().to(wide).expand(sums.shape()).contiguous();
  const Tensor output = input.empty_like(input.dtype());
  runtime.launch(kernel::ColumnAffine{
      .input = input, .center = means, .slope = slope.value(), .shift = shift, .output = output});
  auto backward = [groups](Backward& pass) { group_norm_backward(pass, groups); };
  return traced.result(record_op("group_norm", from_pixels(output, x.shape()), {x, weight, bias},
                                 {input, scale, means, inverse_deviation.value()}, backward),
                       {{"group_width", channels / groups}, {"epsilon", epsilon}});
}

}  // namespace coppice
