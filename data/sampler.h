#pragma once

#include <cstdint>
#include <vector>

#include "base/range.h"
#include "tensor/types/random.h"

namespace coppice::data {

// How an epoch is cut into steps, a step into shards, and the shards among the ranks.
struct Batching {
  int64_t batch_size = 1;  // Global: the samples of one step, over all ranks.
  int ranks = 1;
  int rank = 0;
  int shards = 0;  // At least `ranks`, or 0 for one per rank.
};

// One pass over a data set. The default is for evaluation: all samples, in order.
struct EpochPlan {
  bool shuffle = false;
  RandomKey key{0};  // With the epoch, this decides the order and each sample's random numbers.
  int64_t epoch = 0;
  int64_t first_step = 0;  // Within the epoch. Earlier steps are skipped at no cost.
  // Repeated augmentation: each sample fills this many places, with other random numbers in each.
  // The epoch keeps its length, and so sees only that fraction of the samples.
  int64_t repeats = 1;
  // If the last step would get under half a batch, it and the one before share their samples
  // evenly. A step on a few samples is as long as any other, and with batch norm can undo an epoch.
  bool evens_last_steps = false;
};

// Decides who sees which sample, and when. An epoch puts all samples in one global order, the same
// on every rank, and a sample's position in it is its "place". A step takes the next `batch_size`
// places, or what is left, and splits them into shards as evenly as possible. Nothing is added
// or dropped, so a shard may be empty; every rank has the same number of steps.
//
// Const members are thread-safe.
class Sampler {
 public:
  // Starts with the default plan.
  Sampler(int64_t sample_count, const Batching& batching);

  void start(const EpochPlan& plan);

  int64_t size() const { return std::ssize(order_); }
  int64_t step_count() const;
  // The shards that this rank owns: the same at every step.
  Range own_shards() const { return own_shards_; }

  // The places of a whole step, of one shard of it, and of all this rank's shards.
  Range step_places(int64_t step) const;
  Range shard_places(int64_t step, int64_t shard) const;
  Range own_places(int64_t step) const;

  int64_t index_at(int64_t place) const { return order_[place]; }
  Random random_at(int64_t place) const { return Random(sample_key_, place); }
  // For numbers that belong to a whole shard.
  RandomKey shard_key() const { return sample_key_.with("shard"); }

 private:
  void shuffle(RandomKey key);
  void repeat(int64_t repeats);

  int64_t batch_size_;
  int64_t shard_count_;
  Range own_shards_;
  std::vector<int64_t> order_;
  RandomKey sample_key_{0};
  bool evens_last_steps_ = false;
};

}  // namespace coppice::data
