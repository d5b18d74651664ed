#pragma once

#include <cstdint>
#include <memory>
#include <utility>

#include "autograd/ops/sync_batch_norm.h"
#include "nn/module.h"

namespace coppice::nn {

struct NormOptions {
  double momentum = 0.1;
  double epsilon = 1e-5;
};

// Has parameters `weight` and `bias`, and buffers `running_mean`, `running_var` and
// `num_batches_tracked`. A batch with fewer than two values per channel changes no buffer.
class BatchNorm : public Module {
 public:
  Variable forward(const Variable& input) override { return forward(input, {}); }
  // forward(x, {.residual = r, .relu = true}) is relu(forward(x) + r), in one pass over memory.
  Variable forward(const Variable& input, const NormFusion& fusion);

  // For dist::convert_to_sync_batch_norm(). Null makes it a plain batch norm again.
  void share_statistics_with(std::shared_ptr<NormPeers> peers) { peers_ = std::move(peers); }
  bool is_synchronous() const { return peers_ && is_training(); }

 protected:
  BatchNorm(int64_t channels, const NormOptions& options, bool takes_images);

 private:
  NormOptions options_;
  bool takes_images_;
  Parameter weight_;
  Parameter bias_;
  Buffer running_mean_;
  Buffer running_variance_;
  Buffer batches_tracked_;
  std::shared_ptr<NormPeers> peers_;
};

// For [N, C] or [N, C, L].
class BatchNorm1d : public BatchNorm {
 public:
  explicit BatchNorm1d(int64_t channels, const NormOptions& options = {})
      : BatchNorm(channels, options, false) {}
};

// For [N, C, H, W].
class BatchNorm2d : public BatchNorm {
 public:
  explicit BatchNorm2d(int64_t channels, const NormOptions& options = {})
      : BatchNorm(channels, options, true) {}
};

}  // namespace coppice::nn
