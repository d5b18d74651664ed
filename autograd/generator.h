#pragma once

#include <cstdint>
#include <string_view>

#include "tensor/tensor.h"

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

}  // namespace coppice
