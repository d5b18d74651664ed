#include "tensor/types/random.h"

#include <cmath>
#include <numbers>

#include "base/text.h"

namespace coppice {

RandomKey RandomKey::with(std::string_view purpose) const {
  uint64_t key = derive_key(bits_, ~purpose.size());
  for (const char letter : purpose) key = derive_key(key, static_cast<unsigned char>(letter));
  return RandomKey(key);
}

uint32_t Random::bits() {
  if (drawn_ % 4 == 0) block_ = philox(key_.bits(), position_, drawn_ / 4);
  return block_.words[drawn_++ % 4];
}

int64_t Random::below(int64_t bound) {
  if (bound <= 0) fail_fmt("Random::below: the bound must be positive, not {}", bound);
  const auto range = static_cast<uint64_t>(bound);
  // The lowest 2^64 mod range values would favour small results, so they are drawn again.
  const uint64_t surplus = (0 - range) % range;
  while (true) {
    const uint64_t high = bits();
    const uint64_t value = high << 32 | bits();
    if (value >= surplus) return static_cast<int64_t>(value % range);
  }
}

float Random::normal() {
  const float radius = std::sqrt(-2 * std::log(1 - uniform()));
  return radius * std::cos(2 * std::numbers::pi_v<float> * uniform());
}

}  // namespace coppice
