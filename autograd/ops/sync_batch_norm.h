#pragma once

#include <memory>
#include <string>

#include "autograd/ops/ops.h"

namespace coppice {

// The other holders of parts of a batch. `dist` implements it. All make the same calls in the same
// order, and `what` is how they check that they do.
class NormPeers {
 public:
  virtual ~NormPeers() = default;
  // Returns [peers, ...]: the tensor of each.
  virtual Tensor gather(const std::string& what, const Tensor& tensor) = 0;
  // Replaces a contiguous tensor by its sum over the peers.
  virtual void sum(const std::string& what, const Tensor& tensor) = 0;
};

struct NormSync {
  std::shared_ptr<NormPeers> peers;
  std::string layer;  // For the error when peers run different ones.
};

struct RunningStatistics {
  Tensor mean;
  Tensor variance;
  Tensor batches;  // int64: how often the other two have been updated.
};

// batch_norm(), which also counts its updates in `running.batches`.
Variable batch_norm(const Variable& x, const Variable& weight, const Variable& bias,
                    const RunningStatistics& running, const BatchNormOptions& options);

// batch_norm() in training, on the statistics of all peers' rows together. A peer may have none,
// but must still run both forward and backward, each of which takes one collective. Nothing is read
// back from the device. The gradients of `weight` and `bias` are this peer's part of their sums.
Variable sync_batch_norm(const Variable& x, const Variable& weight, const Variable& bias,
                         const RunningStatistics& running, const BatchNormOptions& options,
                         const NormSync& sync);

}  // namespace coppice
