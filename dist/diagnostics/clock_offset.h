#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>
#include <vector>

namespace coppice::dist {

// Two ranks' own times around one barrier.
struct ClockRound {
  struct Times {
    int64_t before = 0;
    int64_t after = 0;
  };
  Times own;
  Times reference;
};

// What to add to the own clock to get the reference. Neither rank leaves a barrier before the other
// has entered it, which bounds the offset on both sides. It is 0 if that fits, as it does on one
// machine, and otherwise the middle of the tightest bounds.
inline int64_t clock_offset(const std::vector<ClockRound>& rounds) {
  int64_t least = std::numeric_limits<int64_t>::min();
  int64_t most = std::numeric_limits<int64_t>::max();
  for (const auto& [own, reference] : rounds) {
    least = std::max(least, reference.before - own.after);
    most = std::min(most, reference.after - own.before);
  }
  return least <= 0 && most >= 0 ? 0 : least + (most - least) / 2;
}

}  // namespace coppice::dist
