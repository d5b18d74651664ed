#pragma once

#include <cstdint>
#include <string_view>

#include "tensor/philox.h"

namespace coppice {

// Names one independent source of random numbers. Narrow it step by step, as in
// RandomKey(seed).with("augment").with(level).with(epoch).
class RandomKey {
 public:
  explicit RandomKey(uint64_t seed) : bits_(seed) {}

  RandomKey with(int64_t value) const { return RandomKey(derive_key(bits_, value)); }
  RandomKey with(std::string_view purpose) const;
  uint64_t bits() const { return bits_; }

 private:
  uint64_t bits_;
};

// The numbers that belong to one position under a key: a sample's place in an epoch, say. They are
// the same whichever thread, rank or standard library draws them.
class Random {
 public:
  explicit Random(RandomKey key, int64_t position = 0) : key_(key), position_(position) {}

  uint32_t bits();
  // In [0, bound), without bias.
  int64_t below(int64_t bound);
  // In [0, 1).
  float uniform() { return unit_float(bits()); }
  // Mean 0, deviation 1.
  float normal();

 private:
  RandomKey key_;
  int64_t position_;
  uint64_t drawn_ = 0;
  PhiloxBlock block_{};
};

}  // namespace coppice
