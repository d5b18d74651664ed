#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "autograd/generator.h"
#include "dist/process_group.h"
#include "nn/module.h"

namespace coppice::dist {

// Gives each shard of each step random numbers of its own, which follow from rank 0's seed.
class ShardGenerators {
 public:
  // A collective. `first_shard` is this rank's.
  ShardGenerators(const nn::Module& model, ProcessGroup& group, int64_t first_shard);

  // Before the shard's forward pass.
  void begin_shard(int64_t shard) const;
  // After a step's last backward pass. It begins this rank's first shard of the next.
  void next_step() const;

 private:
  std::vector<std::shared_ptr<Generator>> generators_;  // One, unless parts were initialised apart.
  int64_t first_shard_;
};

}  // namespace coppice::dist
