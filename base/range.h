#pragma once

#include <algorithm>
#include <cstdint>

namespace coppice {

// From `begin` up to, but not including, `end`.
struct Range {
  int64_t size() const { return end - begin; }
  bool operator==(const Range&) const = default;

  // One of `parts` nearly equal parts. The earlier ones take one more each, if any is left over.
  Range part(int64_t index, int64_t parts) const {
    const auto start = [&](int64_t i) {
      return i * (size() / parts) + std::min(i, size() % parts);
    };
    return {begin + start(index), begin + start(index + 1)};
  }

  int64_t begin = 0;
  int64_t end = 0;
};

}  // namespace coppice
