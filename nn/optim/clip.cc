#include "nn/optim/clip.h"

#include <utility>

#include "autograd/ops/ops.h"
#include "base/error.h"
#include "base/text.h"
#include "nn/slices.h"
#include "tensor/backend/backend.h"

namespace coppice::nn {

Tensor clip_grad_norm(const std::vector<Parameter>& parameters, double max_norm) {
  constexpr double kEpsilon = 1e-6;  // PyTorch's.
  if (parameters.empty()) fail("clip_grad_norm: there are no parameters");
  if (!(max_norm > 0)) refuse_fmt("clip_grad_norm: the limit must be above 0, not {}", max_norm);
  const std::shared_ptr<RankSum> ranks = ranks_sharing(parameters);
  Runtime& runtime = parameters.front().value().runtime();
  const Tensor squares = Tensor::empty(runtime, {}, {DType::kFloat64});
  kernel::GradientSquares measure{.sum = squares};
  kernel::BlendStep shrink;
  for (const Parameter& parameter : parameters) {
    if (!parameter.has_grad()) continue;
    const Tensor grad = parameter.unmasked_grad().flat();
    const Tensor& mask = parameter.mask();
    measure.gradients.push_back({grad, mask.is_defined() ? mask.flat() : Tensor()});
    shrink.updates.push_back({.weight = grad});
    grad.mark_changed();
  }
  runtime.launch(std::move(measure));
  ranks->sum(squares);

  const Variable norm = sqrt(Variable(squares));
  const Tensor factor = minimum(max_norm / (norm + kEpsilon), 1).value();
  shrink.keep = factor;
  runtime.launch(std::move(shrink));
  return norm.value();
}

}  // namespace coppice::nn
