#pragma once

#include <cstdint>
#include <string_view>

#include "tensor/types/scalar_function.h"

namespace coppice {

struct PhiloxBlock {
  uint32_t words[4];
};

// Philox4x32-10 (Salmon et al., "Parallel random numbers: as easy as 1, 2, 3", 2011): 128 random
// bits that depend on the key and the counter alone, so any thread may compute any of them.
COPPICE_SCALAR PhiloxBlock philox(uint64_t key, uint64_t counter_high, uint64_t counter_low) {
  auto a = static_cast<uint32_t>(counter_low);
  auto b = static_cast<uint32_t>(counter_low >> 32);
  auto c = static_cast<uint32_t>(counter_high);
  auto d = static_cast<uint32_t>(counter_high >> 32);
  auto key_low = static_cast<uint32_t>(key);
  auto key_high = static_cast<uint32_t>(key >> 32);
  for (int round = 0; round < 10; ++round) {
    const uint64_t first = uint64_t{0xD2511F53} * a;
    const uint64_t second = uint64_t{0xCD9E8D57} * c;
    a = static_cast<uint32_t>(second >> 32) ^ b ^ key_low;
    b = static_cast<uint32_t>(second);
    c = static_cast<uint32_t>(first >> 32) ^ d ^ key_high;
    d = static_cast<uint32_t>(first);
    key_low += 0x9E3779B9;
    key_high += 0xBB67AE85;
  }
  return {{a, b, c, d}};
}

// A key that is independent of `key`, and of its children with other values.
COPPICE_SCALAR uint64_t derive_key(uint64_t key, uint64_t value) {
  const PhiloxBlock block = philox(key, ~uint64_t{0}, value);
  return uint64_t{block.words[1]} << 32 | block.words[0];
}

// In [0, 1).
COPPICE_SCALAR float unit_float(uint32_t bits) { return static_cast<float>(bits >> 8) * 0x1p-24F; }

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
