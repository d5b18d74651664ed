#include "autograd/ops/deferred_norm.h"
#include "autograd/ops/internal.h"
#include "autograd/rounded_weights.h"
#include "base/text.h"
#include "tensor/backend/backend.h"
#include "tensor/backend/host_device.h"
#include "tensor/interleaved.h"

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

// A GPU gives it in `dtype`, and backward then widens many in one launch.
TensorOptions weight_gradient_options(Runtime& runtime, DType dtype) {
  return {runtime.device().is_host() ? accumulator_of(dtype) : dtype, kLayout};
}

using internal::packed;

// How many images to interleave. That pays if the layers around do it too, so it is left to the
// likes of ResNets: no bias, since a norm follows, and no 1 x 1 layer makes a start.
int64_t lanes_for(const Tensor& input, const Tensor& mask, const Variable& bias,
                  const Shape& output, const kernel::ConvGeometry& geometry) {
  Backend* backend = host_backend_of(input.runtime().device());
  if (backend == nullptr || !mask.is_defined() || bias.is_defined() ||
      (mask.size(2) * mask.size(3) == 1 && lanes_of(input) == 1)) {
    return 1;
  }
  const auto unwritten = [&](const Shape& shape) { return View{nullptr, input.dtype(), shape}; };
  return backend->family<kernel::ConvolutionKernels>().lanes_for(
      {geometry, unwritten(input.shape()), unwritten(mask.shape()), unwritten(output), mask});
}

Tensor empty_images(Runtime& runtime, const Shape& shape, DType dtype, int64_t lanes) {
  return lanes > 1 ? empty_interleaved(runtime, shape, lanes)
                   : Tensor::empty(runtime, shape, {dtype, kLayout});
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
  const Tensor filters = channels_last_as(RoundedWeights::find(weight.value(), dtype), dtype);
  const Tensor mask = internal::mask_of(weight);
  const int64_t lanes = lanes_for(input, mask, bias, shape, geometry);
  const Tensor target = empty_images(runtime, shape, dtype, lanes);
  internal::launch_through_norms(
      runtime, packed(input, lanes), {}, [&](const View& source, const View&) {
        return kernel::ConvForward{geometry, source, filters, target, mask};
      });
  const Tensor output = deinterleave(target);
  add_bias("conv2d", output, bias, weight.shape());

  auto backward = [geometry, dtype, mask, lanes, input_shape = x.shape(),
                   buffer = internal::GradientBuffer(weight)](Backward& pass) {
    Runtime& device = pass.grad().runtime();
    // The gradients of pruned weights are a job for the dense kernels.
    const Tensor grad_mask = buffer.mask();
    const int64_t used_lanes = pass.needs(1) && !grad_mask.is_defined() ? 1 : lanes;
    const Tensor grad = packed(pass.grad(), used_lanes);
    if (pass.needs(2)) pass.set(2, bias_gradient(grad));
    if (!pass.needs(0) && !pass.needs(1)) return;
    const Tensor grad_weight =
        pass.needs(1) ? buffer.take(device, weight_gradient_options(device, dtype)) : Tensor();
    const Tensor grad_input =
        pass.needs(0) ? empty_images(device, input_shape, dtype, used_lanes) : Tensor();
    const auto pass_of = [&](const View& source, const View& dy) -> kernel::NormsAndConv::Pass {
      const kernel::ConvBackwardWeight for_weight{geometry, dy, source, grad_weight, grad_mask};
      const kernel::ConvBackwardInput for_input{geometry, dy, pass.saved(0), grad_input, mask};
      if (!pass.needs(0)) return for_weight;
      if (!pass.needs(1)) return for_input;
      return kernel::ConvBackward{for_weight, for_input};
    };
    internal::launch_through_norms(device, packed(pass.saved(1), used_lanes), grad, pass_of);
    pass.set(0, deinterleave(grad_input));
    pass.set(1, grad_weight);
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
  const Tensor filters = channels_last_as(RoundedWeights::find(weight.value(), dtype), dtype);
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
      const Tensor grad_weight = buffer.take(device, weight_gradient_options(device, dtype));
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
