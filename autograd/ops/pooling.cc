#include "autograd/ops/internal.h"
#include "base/text.h"
#include "tensor/backend/backend.h"

namespace coppice {
namespace {

constexpr Layout kLayout = Layout::kChannelsLast;

void check_images(const char* op, const Variable& x) {
  if (x.rank() != 4 || !is_floating(x.dtype()) || x.size(1) * x.size(2) * x.size(3) == 0) {
    fail_fmt("{}: the input must be floating [N, C, H, W], where only N may be 0, not {} {}", op,
             x.dtype(), x.shape());
  }
}

kernel::PoolGeometry geometry_of(Size2d window, const PoolOptions& options) {
  return {window.pair(), options.stride.value_or(window).pair(), options.padding.pair()};
}

Tensor empty_output(const char* op, const Variable& x, const kernel::PoolGeometry& geometry) {
  check_images(op, x);
  const auto& [window, stride, padding] = geometry;
  Shape shape = x.shape();
  for (const int i : {0, 1}) {
    if (window[i] < 1 || stride[i] < 1 || padding[i] < 0 || padding[i] > window[i] / 2) {
      fail_fmt("{}: window and stride must be at least 1, and padding from 0 to half the window",
               op);
    }
    const int64_t padded = shape[2 + i] + 2 * padding[i];
    if (padded < window[i]) {
      fail_fmt("{}: input {} is smaller than window {}", op, x.shape(),
               Shape{window[0], window[1]});
    }
    shape[2 + i] = (padded - window[i]) / stride[i] + 1;
  }
  return Tensor::empty(x.runtime(), shape, {x.dtype(), kLayout});
}

Variable result_of(const TracedOp& traced, Variable output, const kernel::PoolGeometry& geometry) {
  const auto& [window, stride, padding] = geometry;
  return traced.result(std::move(output), {{"window", Shape{window[0], window[1]}},
                                           {"stride", Shape{stride[0], stride[1]}},
                                           {"padding", Shape{padding[0], padding[1]}}});
}

kernel::Sampling sampling_for(int64_t from, int64_t to, const InterpolateOptions& options) {
  const auto ratio = [](int64_t a, int64_t b) {
    return static_cast<double>(a) / static_cast<double>(b);
  };
  if (options.align_corners) return {true, to > 1 ? ratio(from - 1, to - 1) : 0, 0};
  const double step = options.scale_factor ? 1 / *options.scale_factor : ratio(from, to);
  // A pixel's value lies at its centre.
  return {options.mode == InterpolateMode::kBilinear, step, (step - 1) / 2};
}

// Gives axis 2 or 3 of channels-last images this size.
Tensor resample(const Tensor& x, int axis, int64_t size, const kernel::Sampling& sampling,
                bool transposed) {
  Shape shape = x.shape();
  shape[axis] = size;
  Tensor output = Tensor::empty(x.runtime(), shape, {x.dtype(), kLayout});
  const auto folded = [&](const Tensor& images) {
    const Tensor pixels = images.permute(internal::channels_to_end(4));
    return pixels.reshape(internal::fold_around(pixels.shape(), axis - 1));
  };
  x.runtime().launch(kernel::Resample{.sampling = sampling,
                                      .transposed = transposed,
                                      .input = folded(x),
                                      .output = folded(output)});
  return output;
}

Tensor wide_images(const Tensor& x) { return x.to(accumulator_of(x.dtype())).contiguous(kLayout); }

Size2d interpolated_size(const Shape& shape, const InterpolateOptions& options) {
  if (options.size.has_value() == options.scale_factor.has_value()) {
    fail("interpolate: give either a size or a scale factor");
  }
  if (options.align_corners && options.mode != InterpolateMode::kBilinear) {
    fail("interpolate: only the bilinear mode can align corners");
  }
  const auto side = [&](int i) {
    const double size = options.size ? static_cast<double>(options.size->pair()[i])
                                     : static_cast<double>(shape[2 + i]) * *options.scale_factor;
    if (!(size >= 1 && size < 0x1p31)) {
      fail_fmt("interpolate: input {} cannot be given a side of {} pixels", shape, size);
    }
    return static_cast<int64_t>(size);
  };
  return {side(0), side(1)};
}

}  // namespace

Variable max_pool2d(const Variable& x, Size2d window, const PoolOptions& options) {
  const TracedOp traced(OpKind::kMaxPool2d, {x});
  const kernel::PoolGeometry geometry = geometry_of(window, options);
  const Tensor output = empty_output("max_pool2d", x, geometry);
  if (window.height * window.width > kernel::kMaxPoolWindowLimit) {
    fail_fmt(
        "max_pool2d: window {} has more than {} pixels. Use max() over axes 2 and 3, or pool "
        "twice.",
        Shape{window.height, window.width}, kernel::kMaxPoolWindowLimit);
  }
  const Tensor input = x.value().contiguous(kLayout);
  const Tensor winner = Tensor::empty(x.runtime(), output.shape(), {DType::kUInt8, kLayout});
  x.runtime().launch(
      kernel::MaxPool{.geometry = geometry, .input = input, .output = output, .winner = winner});

  auto backward = [geometry, from = x.shape()](Backward& pass) {
    const Tensor grad = pass.grad().contiguous(kLayout);
    const Tensor grad_input = Tensor::empty(grad.runtime(), from, {grad.dtype(), kLayout});
    grad.runtime().launch(kernel::MaxPoolBackward{.geometry = geometry,
                                                  .grad_output = grad,
                                                  .winner = pass.saved(0),
                                                  .grad_input = grad_input});
    pass.set(0, grad_input);
  };
  return result_of(traced, record_op("max_pool2d", output, {x}, {winner}, backward), geometry);
}

Variable avg_pool2d(const Variable& x, Size2d window, const PoolOptions& options) {
  const TracedOp traced(OpKind::kAvgPool2d, {x});
  const kernel::PoolGeometry geometry = geometry_of(window, options);
  const Tensor output = empty_output("avg_pool2d", x, geometry);
  const Tensor input = x.value().contiguous(kLayout);
  x.runtime().launch(kernel::AveragePool{.geometry = geometry, .input = input, .output = output});

  auto backward = [geometry, from = x.shape()](Backward& pass) {
    const Tensor grad = pass.grad().contiguous(kLayout);
    const Tensor grad_input = Tensor::empty(grad.runtime(), from, {grad.dtype(), kLayout});
    grad.runtime().launch(kernel::AveragePoolBackward{
        .geometry = geometry, .grad_output = grad, .grad_input = grad_input});
    pass.set(0, grad_input);
  };
  return result_of(traced, record_op("avg_pool2d", output, {x}, {}, backward), geometry);
}

Variable global_avg_pool2d(const Variable& x) {
  const TracedOp traced(OpKind::kGlobalAvgPool2d, {x});
  check_images("global_avg_pool2d", x);
  return traced.result(mean(x, {2, 3}));
}

// One axis at a time.
Variable interpolate(const Variable& x, const InterpolateOptions& options) {
  const TracedOp traced(OpKind::kInterpolate, {x});
  check_images("interpolate", x);
  const Size2d size = interpolated_size(x.shape(), options);
  const kernel::Sampling down = sampling_for(x.size(2), size.height, options);
  const kernel::Sampling across = sampling_for(x.size(3), size.width, options);
  const Tensor rows = resample(wide_images(x.value()), 3, size.width, across, false);
  const Tensor output = resample(rows, 2, size.height, down, false).to(x.dtype());

  auto backward = [down, across, from = x.shape()](Backward& pass) {
    const Tensor grad_rows = resample(wide_images(pass.grad()), 2, from[2], down, true);
    pass.set(0, resample(grad_rows, 3, from[3], across, true));
  };
  return traced.result(record_op("interpolate", output, {x}, {}, backward),
                       {{"scale_factor", options.scale_factor.value_or(0)},
                        {"mode", down.is_linear ? "bilinear" : "nearest"},
                        {"align_corners", options.align_corners}});
}

}  // namespace coppice
