#include "autograd/ops/internal.h"
#include "base/text.h"
#include "tensor/backend/backend.h"

namespace coppice {
namespace {

const char* name_of(Reduction reduction) {
  return reduction == Reduction::kMean ? "mean" : reduction == Reduction::kSum ? "sum" : "none";
}

Variable reduce(const Variable& losses, Reduction reduction) {
  if (reduction == Reduction::kNone) return losses;
  return reduction == Reduction::kSum || losses.shape().count() == 0 ? sum(losses) : mean(losses);
}

Tensor labels_for(const char* op, const Variable& scores, const Variable& labels) {
  internal::common_runtime(op, {&scores, &labels});
  if (scores.rank() != 2 || labels.shape() != Shape{scores.size(0)}) {
    fail_fmt("{}: scores {} do not fit labels {}. They must be [rows, classes] and [rows].", op,
             scores.shape(), labels.shape());
  }
  return internal::as_indices(op, labels).contiguous();
}

Variable widened(const Variable& x) {
  return cast(x, accumulator_of(internal::at_least_floating(x.dtype())));
}

Variable log_likelihoods(const Variable& log_probabilities, const Variable& targets) {
  if (is_floating(targets.dtype()) && targets.rank() == 2) {
    if (targets.shape() != log_probabilities.shape()) {
      fail_fmt("cross_entropy: logits {} and probabilities {} differ", log_probabilities.shape(),
               targets.shape());
    }
    return sum(log_probabilities * targets, 1);
  }
  const Tensor index =
      labels_for("cross_entropy", log_probabilities, targets).unsqueeze(1).unsqueeze(2);
  return reshape(internal::gather_middle("cross_entropy", unsqueeze(log_probabilities, 2), index),
                 targets.shape());
}

}  // namespace

Variable cross_entropy(const Variable& logits, const Variable& targets, Reduction reduction,
                       double label_smoothing) {
  const TracedOp traced(OpKind::kCrossEntropy, {logits, targets});
  internal::common_runtime("cross_entropy", {&logits, &targets});
  if (logits.rank() != 2) {
    fail_fmt("cross_entropy: the logits must be [rows, classes], not {}", logits.shape());
  }
  if (!(label_smoothing >= 0 && label_smoothing <= 1)) {
    fail_fmt("cross_entropy: the label smoothing must be in [0, 1], not {}", label_smoothing);
  }
  const Variable log_probabilities = log_softmax(logits);
  Variable scores = log_likelihoods(log_probabilities, targets);
  if (label_smoothing > 0) {
    scores = (1 - label_smoothing) * scores + label_smoothing * mean(log_probabilities, 1);
  }
  return traced.result(reduce(-scores, reduction),
                       {{"reduction", name_of(reduction)}, {"label_smoothing", label_smoothing}});
}

Variable mse_loss(const Variable& prediction, const Variable& target, Reduction reduction) {
  const TracedOp traced(OpKind::kMseLoss, {prediction, target});
  if (prediction.shape() != target.shape()) {
    fail_fmt("mse_loss: prediction {} and target {} differ", prediction.shape(), target.shape());
  }
  const bool are_integers = !is_floating(prediction.dtype()) && !is_floating(target.dtype());
  const Variable error =
      are_integers ? widened(prediction - target) : widened(prediction) - widened(target);
  return traced.result(reduce(error * error, reduction), {{"reduction", name_of(reduction)}});
}

Variable label_rank(const Variable& scores, const Variable& labels) {
  const TracedOp traced(OpKind::kLabelRank, {scores, labels});
  const Tensor index = labels_for("label_rank", scores, labels);
  const DType dtype =
      is_floating(scores.dtype()) ? scores.dtype() : internal::exact_enough_for(scores.dtype());
  const Tensor input = scores.value().to(dtype).contiguous();
  const Tensor rank = index.empty_like(DType::kInt64);
  rank.runtime().launch(kernel::LabelRank{.scores = input, .labels = index, .rank = rank});
  return traced.result(rank);
}

}  // namespace coppice
