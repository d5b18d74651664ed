#include "autograd/ops/pooled_moments.h"

#include "autograd/ops/arithmetic.h"
#include "autograd/ops/comparison.h"
#include "autograd/ops/reduction.h"
#include "autograd/ops/shaping.h"

namespace coppice::internal {

PooledMoments pool_moments(const Tensor& mean, const Tensor& variance, int64_t rows,
                           const NormSync& sync) {
  const int64_t channels = mean.count();
  const Tensor count = Tensor::full(mean.runtime(), {1}, static_cast<double>(rows), {mean.dtype()});
  const Tensor table =
      sync.peers->gather("the forward of " + sync.layer, cat({mean, variance, count}).value());
  const Variable means = table.slice(1, 0, channels);
  const Variable variances = table.slice(1, channels, 2 * channels);
  const Variable counts = table.slice(1, 2 * channels, 2 * channels + 1);

  // The variance within the peers plus that between them. No term is negative, so nothing cancels,
  // as it would in E[x^2] - E[x]^2.
  const Variable total = sum(counts);
  const Variable shares = counts / maximum(total, 1);
  const Variable pooled_mean = sum(shares * means, 0);
  const Variable offsets = means - pooled_mean;
  return {pooled_mean.value(), sum(shares * (variances + offsets * offsets), 0).value(),
          total.value()};
}

void update_running(const RunningStatistics& running, const PooledMoments& batch, double momentum) {
  const Variable rows = batch.rows;
  const Variable is_enough = rows >= 2;
  const Variable rate = cast(is_enough, rows.dtype()) * momentum;
  const Variable unbiased = Variable(batch.variance) * (rows / maximum(rows - 1, 1));
  running.mean.add_in_place((rate * (Variable(batch.mean) - running.mean)).value());
  running.variance.add_in_place((rate * (unbiased - running.variance)).value());
  running.batches.add_in_place(is_enough.value());
}

Tensor pool_gradient_sums(const Tensor& grad_weight, const Tensor& grad_bias, const Tensor& rows,
                          const NormSync& sync) {
  const Variable sums = stack({grad_weight, grad_bias});
  sync.peers->sum("the backward of " + sync.layer, sums.value());
  return (sums / maximum(Variable(rows), 1)).value();
}

}  // namespace coppice::internal
