#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

#include "dist/parallelism/parallelism.h"
#include "nn/blocks.h"

namespace coppice::dist {

// Chooses the modules that are units. nn/blocks.h has them by block, by type and by size.
using WrapPolicy = std::function<std::vector<nn::Module*>(const nn::Module& model)>;

struct FsdpOptions {
  // A parameter belongs to the innermost unit around it, and the model itself takes the rest.
  WrapPolicy units = nn::blocks_of;
  // For a model that is not initialised yet.
  uint64_t seed = 0;
  // Each is fp32 or bf16: what ops get as weights, and what gradients travel as. The slices, their
  // gradients and all sums stay fp32.
  DType parameter_precision = DType::kFloat32;
  DType reduction_precision = DType::kFloat32;
  // Gathers the next unit while this one runs.
  bool prefetch = true;
  // How many shards of each step a rank runs in backward_shards().
  int64_t accumulate = 1;
};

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

  // Cuts `model` into slices for good, so make optimisers afterwards. If it is not initialised,
  // each rank draws only its own slices, from `options.seed`. If it is, all keep slices of rank 0's
  // copy.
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
