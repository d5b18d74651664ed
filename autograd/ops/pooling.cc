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

}  // namespace coppice
