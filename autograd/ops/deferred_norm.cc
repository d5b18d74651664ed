#include "autograd/ops/deferred_norm.h"

#include <memory>
#include <optional>
#include <variant>

#include "autograd/ops/internal.h"
#include "tensor/backend/backend.h"
#include "tensor/backend/host_device.h"
#include "tensor/interleaved.h"

namespace coppice::internal {
namespace {

bool suits_convolutions(const kernel::Normalize& settings, const Tensor& residual) {
  // A block's result is the next one's residual too, so it would be computed anyway.
  return !residual.is_defined() && settings.activation != kernel::Activation::kHardswish;
}

bool suits_convolutions(const kernel::NormalizeBackwardInput&, const Tensor&) { return true; }

}  // namespace

Tensor to_rows(const Tensor& x) {
  if (!x.is_defined()) return x;
  if (x.rank() == 5) return x.reshape({-1, x.size(3), x.size(4)});
  return x.permute(channels_to_end(x.rank())).reshape({x.count() / x.size(1), x.size(1)});
}

Tensor packed(const Tensor& x, int64_t lanes) {
  if (!x.is_defined()) return x;
  if (lanes > 1) return interleave(x, lanes);
  if (x.permute(channels_to_end(x.rank())).is_contiguous()) return x;
  Tensor copy = empty_norm_result(x);
  copy.copy_from(x);
  return copy;
}

Tensor empty_norm_result(const Tensor& x) {
  if (x.rank() != 3) {
    const Layout layout = x.rank() == 4 ? Layout::kChannelsLast : Layout::kRowMajor;
    return Tensor::empty(x.runtime(), x.shape(), {x.dtype(), layout});
  }
  return Tensor::empty(x.runtime(), {x.size(0), x.size(2), x.size(1)}, {x.dtype()}).transpose(1, 2);
}

template <>
kernel::Normalize DeferredNorm<kernel::Normalize>::call(const Tensor& result) const {
  return {.statistics = {operand(kMean), operand(kVariance), settings_.statistics.epsilon},
          .weight = operand(kWeight),
          .bias = operand(kFirstExtra),
          .input = to_rows(operand(kInput)),
          .residual = to_rows(operand(kOther)),
          .activation = settings_.activation,
          .output = to_rows(result),
          .gates = settings_.gates};
}

template <>
kernel::NormalizeBackwardInput DeferredNorm<kernel::NormalizeBackwardInput>::call(
    const Tensor& result) const {
  return {.statistics = {operand(kMean), operand(kVariance), settings_.statistics.epsilon},
          .share = settings_.share,
          .weight = operand(kWeight),
          .grad_weight = operand(kFirstExtra),
          .grad_bias = operand(kSecondExtra),
          .input = to_rows(operand(kInput)),
          .grad = to_rows(operand(kOther)),
          .grad_input = to_rows(result),
          .activation = settings_.activation,
          .bias = settings_.bias};
}

template <class Kernel>
void DeferredNorm<Kernel>::compute(const Tensor& result) const {
  result.runtime().launch(call(result));
}

template <class Kernel>
Tensor DeferredNorm<Kernel>::apply(const Kernel& settings, std::vector<Tensor> operands,
                                   const Tensor& room) {
  const Tensor x = operands[kInput];
  if (host_backend_of(x.runtime().device()) == nullptr || x.dtype() != DType::kFloat32 ||
      x.rank() < 4 || x.count() == 0 || !suits_convolutions(settings, operands[kOther])) {
    Tensor result = room.is_defined() ? room : empty_norm_result(x);
    DeferredNorm(settings, std::move(operands)).compute(result);
    return result;
  }
  // Copies, so that a pending norm neither holds a gathered FSDP unit nor minds an update.
  for (size_t i = kMean; i < operands.size(); ++i) operands[i] = operands[i].clone();
  return defer(std::unique_ptr<Deferred>(new DeferredNorm(settings, std::move(operands))),
               x.shape(), x.rank() == 4 ? Layout::kChannelsLast : Layout::kRowMajor);
}

template class DeferredNorm<kernel::Normalize>;
template class DeferredNorm<kernel::NormalizeBackwardInput>;

namespace {

// A convolution's operand, as a kernel::NormsAndConv sees it.
template <class Kernel>
struct ConvOperand {
  explicit ConvOperand(const Tensor& images) {
    const auto* pending = Deferred::pending<DeferredNorm<Kernel>>(images);
    if (pending == nullptr) {
      view = images;
      return;
    }
    sources = pending->operands();
    // A replay may meet other masks, and so an algorithm that needs the result written after all.
    if (images.runtime().is_capturing()) room = empty_norm_result(images);
    view = {View(room).data, images.dtype(), images.shape(), images.strides()};
    norm = pending->call(room);
  }

  std::vector<Tensor> sources;  // What `norm` views.
  Tensor room;
  View view;
  std::optional<Kernel> norm;
};

}  // namespace

void launch_through_norms(
    Runtime& runtime, const Tensor& input, const Tensor& grad_output,
    const std::function<kernel::NormsAndConv::Pass(const View&, const View&)>& pass_of) {
  const ConvOperand<kernel::Normalize> x(input);
  const ConvOperand<kernel::NormalizeBackwardInput> dy(grad_output);
  if (x.norm || dy.norm) {
    const kernel::NormsAndConv call{x.norm, dy.norm, pass_of(x.view, dy.view)};
    auto& kernels = host_backend_of(runtime.device())->family<kernel::ConvolutionKernels>();
    if (runtime.is_capturing() || kernels.applies_norms(call)) return runtime.launch(call);
  }
  std::visit([&](const auto& pass) { runtime.launch(pass); }, pass_of(input, grad_output));
}

}  // namespace coppice::internal
