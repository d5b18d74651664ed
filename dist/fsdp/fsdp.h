#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "dist/data_parallel.h"
#include "dist/fsdp/fsdp_options.h"

namespace coppice::dist {

class Passes;

// Fully sharded data parallelism (Rajbhandari et al., "ZeRO", 2020). Each rank keeps one slice of
// each parameter, of its gradient, and so of an optimiser's state. A unit of the model is gathered
// while it runs, in forward and again in backward, and each rank receives its slice of the sum of
// the gradients. The loop is DDP's:
//
//   optimizer.zero_grad();
//   fsdp.backward(cross_entropy(model(images), labels));
//   optimizer.step();
//
// Running the model is now a collective, in evaluation too: all ranks run the same units in the
// same order, with an empty batch if need be. So are clip_grad_norm(), prune_by_magnitude() and
// density_of(). state_dict() holds slices; whole_tensors.h joins them for saving.
//
// The model and the group must outlive it.
class FullyShardedDataParallel {
 public:
  using Options = FsdpOptions;

  // Shards `model` for good, so make optimisers afterwards. If it is not initialised, each rank
  // draws only its own slices, from `options.seed`. If it is, all keep slices of rank 0's copy.
  FullyShardedDataParallel(nn::Module& model, ProcessGroup& group, const Options& options = {});
  FullyShardedDataParallel(const FullyShardedDataParallel&) = delete;
  FullyShardedDataParallel& operator=(const FullyShardedDataParallel&) = delete;
  ~FullyShardedDataParallel();

  // A forward pass of a model that is not called as model(x).
  Variable forward(const std::function<Variable()>& run);

  // As DataParallel's, but a rank with no samples passes the loss of an empty batch. Buffers become
  // their mean over the ranks. Gradients add up over calls until zero_grad().
  void backward(const Variable& loss, double share);
  void backward(const Variable& loss) { backward(loss, 1.0 / group_->size()); }
  // Calls `forward` for each of this rank's shards in turn, and passes backward through its loss.
  void backward_shards(const std::function<ShardLoss(int64_t shard)>& forward);
  int64_t shard_count() const { return accumulate_ * group_->size(); }

  // The model keeps its slices, but can no longer run. May be called twice.
  void close();

  // The rest is for the trainer.

  // Saves each step the comparison of shares. All ranks call it, or none.
  void skip_step_checks() { check_.reset(); }

 private:
  Passes& passes(const char* op) const;
  Range own_shards() const;
  void propagate(const ShardLoss& input);
  void mark_used_parameters() const;

  ProcessGroup::Link group_;
  int64_t accumulate_;
  std::shared_ptr<Passes> passes_;
  std::unique_ptr<BufferMean> buffers_;  // Null if there is nothing to do.
  std::unique_ptr<ShardGenerators> generators_;
  std::shared_ptr<StepCheck> check_;  // Null if it is skipped.
  std::vector<Hook> hooks_;
  bool has_failed_ = false;
};

// Its usual name.
using Fsdp = FullyShardedDataParallel;

}  // namespace coppice::dist
