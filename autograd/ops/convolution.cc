#include "autograd/ops/internal.h"
#include "base/text.h"
#include "tensor/backend/backend.h"

namespace coppice {
namespace {

constexpr Layout kLayout = Layout::kChannelsLast;

Shape output_shape(const Shape& input, const Shape& weight, const kernel::ConvGeometry& geometry) {
  const auto refuse = [&](const std::string& cause) {
    fail_fmt("conv2d: input {} does not fit weight {}: {}", input, weight, cause);
  };
  const int64_t groups = geometry.groups;
  if (input.rank() != 4 || weight.rank() != 4 || weight.count() == 0) {
    refuse("they must be [N, in, H, W] and [out, in / groups, kH, kW], where only N may be 0");
  }
  if (groups < 1 || weight[0] % groups != 0) {
    refuse(fmt::format("it cannot be cut into {} groups", groups));
  }
  if (input[1] != weight[1] * groups) {
    refuse(fmt::format("it needs {} channels", weight[1] * groups));
  }

  Shape output{input[0], weight[0], 0, 0};
  for (const int i : {0, 1}) {
    if (geometry.stride[i] < 1 || geometry.dilation[i] < 1 || geometry.padding[i] < 0) {
      fail("conv2d: stride and dilation must be at least 1, and padding at least 0");
    }
    const int64_t reach = geometry.dilation[i] * (weight[2 + i] - 1) + 1;
    const int64_t padded = input[2 + i] + 2 * geometry.padding[i];
    if (input[2 + i] == 0 || padded < reach) refuse("the image is smaller than the kernel");
    output[2 + i] = (padded - reach) / geometry.stride[i] + 1;
  }
  return output;
}

// Converts and rearranges in one pass.
Tensor channels_last_as(const Tensor& tensor, DType dtype) {
  if (tensor.dtype() == dtype) return tensor.contiguous(kLayout);
  Tensor copy = Tensor::empty(tensor.runtime(), tensor.shape(), {dtype, kLayout});
  copy.copy_from(tensor);
  return copy;
}

}  // namespace

Variable conv2d(const Variable& x, const Variable& weight, const Variable& bias,
                const ConvOptions& options) {
  const TracedOp traced(OpKind::kConv2d, {x, weight, bias});
  Runtime& runtime = internal::common_runtime("conv2d", {&x, &weight, &bias});
  const kernel::ConvGeometry geometry{options.stride.pair(), options.padding.pair(),
                                      options.dilation.pair(), options.groups};
  const Shape shape = output_shape(x.shape(), weight.shape(), geometry);
  if (bias.is_defined() && bias.shape() != Shape{shape[1]}) {
    fail_fmt("conv2d: bias {} does not fit weight {}", bias.shape(), weight.shape());
  }
  const DType dtype = internal::product_dtype("conv2d", x, weight);
  const Tensor input = channels_last_as(x.value(), dtype);
  const Tensor filters = channels_last_as(weight.value(), dtype);
  const Tensor output = Tensor::empty(runtime, shape, {dtype, kLayout});
  const Tensor mask = internal::mask_of(weight);
  runtime.launch(kernel::ConvForward{
      .geometry = geometry, .input = input, .weight = filters, .output = output, .mask = mask});
  if (bias.is_defined()) output.add_in_place(bias.value().reshape({shape[1], 1, 1}));

  auto backward = [geometry, dtype, mask, input_shape = x.shape(),
                   buffer = internal::GradientBuffer(weight)](Backward& pass) {
    const Tensor grad = pass.grad().contiguous(kLayout);
    Runtime& device = grad.runtime();
    const Tensor grad_weight =
        pass.needs(1) ? buffer.take(device, {accumulator_of(dtype), kLayout}) : Tensor();
    const Tensor grad_input =
        pass.needs(0) ? Tensor::empty(device, input_shape, {dtype, kLayout}) : Tensor();
    const kernel::ConvBackward both{.weight = {.geometry = geometry,
                                               .grad_output = grad,
                                               .input = pass.saved(1),
                                               .grad_weight = grad_weight,
                                               .mask = buffer.mask()},
                                    .input = {.geometry = geometry,
                                              .grad_output = grad,
                                              .weight = pass.saved(0),
                                              .grad_input = grad_input,
                                              .mask = mask}};
    if (pass.needs(0) && pass.needs(1)) {
      device.launch(both);
    } else if (pass.needs(0)) {
      device.launch(both.input);
    } else if (pass.needs(1)) {
      device.launch(both.weight);
    }
    pass.set(0, grad_input);
    pass.set(1, grad_weight);
    if (pass.needs(2)) pass.set(2, internal::sum_to_shape(grad, {grad.size(1), 1, 1}).flat());
  };
  Variable result =
      record_op("conv2d", output, {x, weight, bias},
                {internal::saved_for(x, filters), internal::saved_for(weight, input)}, backward);
  return traced.result(std::move(result), {{"stride", internal::shape_of(options.stride)},
                                           {"padding", internal::shape_of(options.padding)},
                                           {"dilation", internal::shape_of(options.dilation)},
                                           {"groups", options.groups}});
}

}  // namespace coppice
