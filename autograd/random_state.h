#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>

#include "tensor/random.h"
#include "tensor/tensor.h"

namespace coppice {

// Where random ops such as dropout take their numbers from: runtime.state<RandomState>().
// A sample's numbers depend on its place in the epoch, and not on the rank that holds it.
class RandomState {
 public:
  // Call before each forward pass. `key` stands for the seed, level and epoch, and `first_sample`
  // is the place of the batch's first row in the epoch's global order.
  void seek(Runtime& runtime, RandomKey key, int64_t first_sample);

  // int64 [2], for kernel::Dropout. It is on the device, so that a replayed step sees a new seek().
  const Tensor& position(Runtime& runtime);

  // Differs by layer, and for each use of that layer since the last seek().
  uint64_t next_key(std::string_view layer) {
    return RandomKey(draws_[std::string(layer)]++).with(layer).bits();
  }
  // For running the same pass again, with the same numbers.
  void restart_draws() { draws_.clear(); }
  // A copy that gives the numbers that come next now, whatever this one does later.
  RandomState snapshot(Runtime& runtime);

 private:
  Tensor position_;
  std::map<std::string, uint64_t> draws_;
};

}  // namespace coppice
