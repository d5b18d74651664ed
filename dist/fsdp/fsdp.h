#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "dist/fsdp/fsdp_options.h"
#include "dist/parallelism/parallelism.h"

namespace coppice::dist {

class Passes;

// Fully sharded data parallelism (Rajbhandari et al., "ZeRO", 2020). Each rank keeps one slice of
// each parameter, of its gradient, and so of an optimiser's state. A unit of the model is gathered
// while it runs, in forward and again in backward, and each rank receives its slice of the sum of
// the gradients.
//
// Running the model is now a collective, in evaluation too: all ranks run the same units in the
// same order, with an empty batch if need be. So are clip_grad_norm(), prune_by_magnitude() and
// density_of(). state_dict() holds slices; whole_tensors.h joins them for saving.
// A rank with no samples passes backward() the loss of an empty batch.
class FullyShardedDataParallel final : public Parallelism {
 public:
  using Options = FsdpOptions;

  // Shards `model` for good, so make optimisers afterwards. If it is not initialised, each rank
  // draws only its own slices, from `options.seed`. If it is, all keep slices of rank 0's copy.
  FullyShardedDataParallel(nn::Module& model, ProcessGroup& group, const Options& options = {});
  ~FullyShardedDataParallel() override;

  // A forward pass of a model that is not called as model(x).
  Variable forward(const std::function<Variable()>& run);

  bool needs_every_forward() const override { return true; }
  // The model keeps its slices, but can no longer run.
  void close() override;

 private:
  void backward_pass(const ShardLoss& input, const Pass& pass) override;
  Passes& passes(const char* op) const;
  void mark_used_parameters() const;

  std::shared_ptr<Passes> passes_;
  std::vector<Hook> hooks_;
};

// Its usual name.
using Fsdp = FullyShardedDataParallel;

}  // namespace coppice::dist
