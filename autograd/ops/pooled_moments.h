#pragma once

#include "autograd/ops/sync_batch_norm.h"

// The arithmetic of sync_batch_norm() on per-channel figures. The count of rows stays on the
// device.
namespace coppice::internal {

struct PooledMoments {
  Tensor mean;
  Tensor variance;  // Biased.
  Tensor rows;      // Of rank 0, in the dtype of the other two.
};

// A collective: the moments of all peers' rows, from those of each.
PooledMoments pool_moments(const Tensor& mean, const Tensor& variance, int64_t rows,
                           const NormSync& sync);

// With fewer than two rows, it changes nothing.
void update_running(const RunningStatistics& running, const PooledMoments& batch, double momentum);

// A collective. Returns [2, channels]: each of the two sums, over all peers, divided by `rows`.
Tensor pool_gradient_sums(const Tensor& grad_weight, const Tensor& grad_bias, const Tensor& rows,
                          const NormSync& sync);

}  // namespace coppice::internal
