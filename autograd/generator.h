#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "tensor/tensor.h"
#include "tensor/types/random.h"

namespace coppice {

// Which numbers one use of a random op gets: see kernel::Dropout.
struct Draw {
  uint64_t layer_key;
  Tensor position;  // A copy, which later draws leave alone.
};

// A model's source of random numbers, like a torch.Generator. It is a counter that starts at a
// value made from the seed. The counter is on the device, so each replay of a captured step draws
// new numbers, and the same ones that an eager step would.
//
// Under data parallelism, each shard of a step counts from the same start, under a key of its own.
// So its numbers do not depend on which rank runs it, nor on what that rank ran before.
class Generator {
 public:
  explicit Generator(Runtime& runtime);

  void seed(uint64_t seed);
  Draw draw(std::string_view layer);

  void begin_shard(int64_t shard);
  // Gives the shards that begin from now on a new start.
  void next_step();

  // The live counters, as int64.
  const Tensor& state() const { return state_; }

 private:
  void advance(int64_t counter, int64_t distance) const;

  Tensor state_;
  int64_t shard_ = 0;
};

// Where random ops such as dropout take their numbers from: runtime.state<RandomState>().
//
// By default that is the Generator of the model that is running. A loop that knows each sample's
// place in the epoch, as the trainer does, calls seek() instead. From then on a sample's numbers
// depend on that place, and not on how the batch is split.
class RandomState {
 public:
  Draw draw(Runtime& runtime, std::string_view layer);

  // Makes later draws come from `generator`, for as long as it lives. Returns the one before.
  std::weak_ptr<Generator> use(std::weak_ptr<Generator> generator);
  bool has_generator() const { return !generator_.expired(); }

  // Call before each forward pass. `key` stands for the seed, level and epoch, and `first_sample`
  // is the place of the batch's first row in the epoch's global order.
  void seek(Runtime& runtime, RandomKey key, int64_t first_sample);
  // int64 [2], for kernel::Dropout. It is on the device, so that a replayed step sees a new seek().
  const Tensor& position(Runtime& runtime);
  // For running the same pass again, with the same numbers.
  void restart_draws() { uses_.clear(); }

 private:
  std::weak_ptr<Generator> generator_;
  std::optional<Generator> without_a_model_;
  Tensor position_;                       // Undefined until the first seek() or position().
  std::map<std::string, uint64_t> uses_;  // Of each layer, since the last seek().
};

// What a random op calls. In a checkpoint's second run, it repeats the draws of the first.
Draw next_draw(Runtime& runtime, std::string_view layer);

}  // namespace coppice
