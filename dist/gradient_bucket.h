#pragma once

#include <optional>
#include <vector>

#include "dist/communication_hook.h"
#include "dist/live_packing.h"
#include "dist/shard_sum.h"
#include "nn/parameter.h"

namespace coppice::dist {

// The gradients of several parameters in one flat tensor, so that one all-reduce sums them all.
// Backward writes straight into it: each parameter's gradient is an aligned view.
//
//   | gradient 0 | padding | gradient 1 | padding | ... | one vote for each parameter |
//
// A rank votes 1 for each gradient that it has. The votes are summed along with the gradients, and
// tell a rank that lacks one whether anybody had it. A rank that lacks none need not look. Bucket 0
// has one more vote, for ranks that have not run out of data.
//
// Once it follows the masks, only the live gradients and the votes travel, side by side. All ranks
// have the same masks, so no index goes with them.
class GradientBucket {
 public:
  // The parameters are initialised, and have one dtype. There is at least one. Their gradients move
  // in. Unless `shards` is 0, sums follow the order of shard_tree.h.
  GradientBucket(int index, std::vector<nn::Parameter> parameters, int64_t shards,
                 const ProcessGroup& group);

  const std::vector<nn::Parameter>& parameters() const { return parameters_; }

  // Whether a mask has changed since follow_masks().
  bool lags_behind_masks() const { return stamps() != followed_; }
  // Between steps. It reads the masks back, and returns a digest of the places that will travel.
  uint64_t follow_masks(const ProcessGroup& group);
  // Frees what follow_masks() made. Everything travels again.
  void forget_masks(const ProcessGroup& group);

  // Takes the gradients of a shard other than this rank's last, and leaves the parameters none.
  void set_aside(int64_t shard, bool is_first);
  // `hook` may be null.
  void start_sum(ProcessGroup& group, const CommunicationHook& hook, bool has_data);
  // Makes the compute stream wait for the sum. Then each parameter has a gradient if any rank had.
  void finish_sum();
  // Of bucket 0, after finish_sum(). It reads back from the device.
  bool some_rank_has_data() const { return votes_.select(0, -1).item() > 0; }

 private:
  // Also puts zeros in place of the gradients that this rank lacks.
  void vote();
  std::vector<int64_t> stamps() const;
  const Tensor& on_the_wire() const { return packing_ ? packing_->packed() : flat_; }

  int index_;
  int64_t shards_;
  std::vector<nn::Parameter> parameters_;
  Tensor flat_;
  std::vector<Tensor> gradients_;  // Views of `flat_`, as is `votes_`.
  Tensor votes_;
  std::vector<bool> is_set_aside_;      // For each parameter: an earlier shard had its gradient.
  std::vector<int64_t> followed_;       // The stamps() that `packing_` was made for.
  std::optional<LivePacking> packing_;  // None while nothing is pruned.
  std::optional<ShardSum> shard_sum_;
  Work sum_;
  FinishSum finish_hook_;
};

}  // namespace coppice::dist
