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

Shape transposed_shape(const Shape& input, const Shape& weight,
                       const kernel::ConvGeometry& geometry, Size2d output_padding) {
  const auto refuse = [&](const std::string& cause) {
    fail_fmt("conv_transpose2d: input {} does not fit weight {}: {}", input, weight, cause);
  };
  if (input.rank() != 4 || weight.rank() != 4 || weight.count() == 0 || input[2] * input[3] == 0) {
    refuse("they must be [N, in, H, W] and [in, out / groups, kH, kW], where only N may be 0");
  }
  if (geometry.groups < 1 || weight[0] % geometry.groups != 0) {
    refuse(fmt::format("it cannot be cut into {} groups", geometry.groups));
  }
  if (input[1] != weight[0]) refuse(fmt::format("it needs {} channels", weight[0]));

  Shape output{input[0], weight[1] * geometry.groups, 0, 0};
  for (const int i : {0, 1}) {
    const int64_t extra = output_padding.pair()[i];
    if (geometry.dilation[i] < 1 || geometry.padding[i] < 0 || extra < 0 ||
        extra >= geometry.stride[i]) {
      fail(
          "conv_transpose2d: stride and dilation must be at least 1, the paddings at least 0, and "
          "the output padding less than the stride");
    }
    const int64_t reach = geometry.dilation[i] * (weight[2 + i] - 1) + 1;
    output[2 + i] =
        (input[2 + i] - 1) * geometry.stride[i] + reach + extra - 2 * geometry.padding[i];
    if (output[2 + i] < 1) refuse("the padding leaves no pixels");
  }
  return output;
}

void add_bias(const char* op, const Tensor& output, const Variable& bias, const Shape& weight) {
  if (!bias.is_defined()) return;
  if (bias.shape() != Shape{output.size(1)}) {
    fail_fmt("{}: bias {} does not fit weight {}", op, bias.shape(), weight);
  }
  output.add_in_place(bias.value().reshape({output.size(1), 1, 1}));
}

Tensor bias_gradient(const Tensor& grad) {
  return internal::sum_to_shape(grad, {grad.size(1), 1, 1}).flat();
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
  const DType dtype = internal::product_dtype("conv2d", x, weight);
  const Tensor input = channels_last_as(x.value(), dtype);
  const Tensor filters = channels_last_as(weight.value(), dtype);
  const Tensor output = Tensor::empty(runtime, shape, {dtype, kLayout});
  const Tensor mask = internal::mask_of(weight);
  runtime.launch(kernel::ConvForward{
      .geometry = geometry, .input = input, .weight = filters, .output = output, .mask = mask});
  add_bias("conv2d", output, bias, weight.shape());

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
    if (pass.needs(2)) pass.set(2, bias_gradient(grad));
  };
  Variable result =
      record_op("conv2d", output, {x, weight, bias},
                {internal::saved_for(x, filters), internal::saved_for(weight, input)}, backward);
  return traced.result(std::move(result), {{"stride", internal::shape_of(options.stride)},
                                           {"padding", internal::shape_of(options.padding)},
                                           {"dilation", internal::shape_of(options.dilation)},
                                           {"groups", options.groups}});
}

// A convolution's kernels, with the roles of its input and output exchanged.
Variable conv_transpose2d(const Variable& x, const Variable& weight, const Variable& bias,
                          const ConvTransposeOptions& options) {
  const TracedOp traced(OpKind::kConvTranspose2d, {x, weight, bias});
  Runtime& runtime = internal::common_runtime("conv_transpose2d", {&x, &weight, &bias});
  const kernel::ConvGeometry geometry{options.stride.pair(), options.padding.pair(),
                                      options.dilation.pair(), options.groups};
  const Shape shape = transposed_shape(x.shape(), weight.shape(), geometry, options.output_padding);
  const DType dtype = internal::product_dtype("conv_transpose2d", x, weight);
  const Tensor input = channels_last_as(x.value(), dtype);
  const Tensor filters = channels_last_as(weight.value(), dtype);
  const Tensor output = Tensor::empty(runtime, shape, {dtype, kLayout});
  const Tensor mask = internal::mask_of(weight);
  runtime.launch(kernel::ConvBackwardInput{geometry, input, filters, output, mask});
  add_bias("conv_transpose2d", output, bias, weight.shape());

  auto backward = [geometry, dtype, mask, input_shape = x.shape(),
                   buffer = internal::GradientBuffer(weight)](Backward& pass) {
    const Tensor grad = pass.grad().contiguous(kLayout);
    Runtime& device = grad.runtime();
    if (pass.needs(0)) {
      const Tensor grad_input = Tensor::empty(device, input_shape, {dtype, kLayout});
      device.launch(kernel::ConvForward{geometry, grad, pass.saved(0), grad_input, mask});
      pass.set(0, grad_input);
    }
    if (pass.needs(1)) {
      const Tensor grad_weight = buffer.take(device, {accumulator_of(dtype), kLayout});
      device.launch(
          kernel::ConvBackwardWeight{geometry, pass.saved(1), grad, grad_weight, buffer.mask()});
      pass.set(1, grad_weight);
    }
    if (pass.needs(2)) pass.set(2, bias_gradient(grad));
  };
  Variable result =
      record_op("conv_transpose2d", output, {x, weight, bias},
                {internal::saved_for(x, filters), internal::saved_for(weight, input)}, backward);
  return traced.result(std::move(result),
                       {{"stride", internal::shape_of(options.stride)},
                        {"padding", internal::shape_of(options.padding)},
                        {"output_padding", internal::shape_of(options.output_padding)},
                        {"dilation", internal::shape_of(options.dilation)},
                        {"groups", options.groups}});
}

}  // namespace coppice
