#include "nn/optim/clip.h"

#include <utility>

#include "autograd/ops/arithmetic.h"
#include "base/error.h"
#include "base/text.h"
#include "nn/slices.h"

namespace coppice::nn {
namespace {

constexpr double kEpsilon = 1e-6;  // PyTorch's.

void check_slice(const GradientSlice& slice) {
  const Tensor& grad = slice.grad;
  if (grad.dtype() < DType::kFloat32 || grad.rank() != 1 || !grad.is_contiguous()) {
    fail_fmt("clip_grad_norm: a slice must be flat fp32 or fp64, not {} {}", grad.dtype(),
             grad.shape());
  }
  const Tensor& mask = slice.mask;
  if (mask.is_defined() &&
      (mask.dtype() != DType::kBool || mask.shape() != grad.shape() || !mask.is_contiguous())) {
    fail_fmt("clip_grad_norm: a mask must be flat bool {}, not {} {}", grad.shape(), mask.dtype(),
             mask.shape());
  }
}

}  // namespace

Tensor clip_grad_norm(const std::vector<Parameter>& parameters, double max_norm) {
  if (parameters.empty()) fail("clip_grad_norm: there are no parameters");
  std::vector<GradientSlice> slices;
  for (const Parameter& parameter : parameters) {
    if (!parameter.has_grad()) continue;
    const Tensor& mask = parameter.mask();
    slices.push_back(
        {parameter.unmasked_grad().flat(), mask.is_defined() ? mask.flat() : Tensor()});
  }
  return clip_grad_norm(parameters.front().value().runtime(), slices, max_norm,
                        *ranks_sharing(parameters));
}

Tensor clip_grad_norm(Runtime& runtime, const std::vector<GradientSlice>& slices, double max_norm,
                      RankSum& ranks) {
  if (!(max_norm > 0)) refuse_fmt("clip_grad_norm: the limit must be above 0, not {}", max_norm);
  const Tensor squares = Tensor::empty(runtime, {}, {DType::kFloat64});
  kernel::GradientSquares measure{.sum = squares};
  kernel::BlendStep shrink;
  for (const GradientSlice& slice : slices) {
    check_slice(slice);
    measure.gradients.push_back({slice.grad, slice.mask});
    shrink.updates.push_back({.weight = slice.grad});
    slice.grad.mark_changed();
  }
  runtime.launch(std::move(measure));
  ranks.sum(squares);

  const Variable norm = sqrt(Variable(squares));
  const Tensor factor = minimum(max_norm / (norm + kEpsilon), 1).value();
  shrink.keep = factor;
  runtime.launch(std::move(shrink));
  return norm.value();
}

}  // namespace coppice::nn
