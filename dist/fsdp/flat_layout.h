#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "base/range.h"

namespace coppice::dist {

// Lays tensors end to end in one flat buffer, and cuts that into an equal row for each rank. So a
// rank holds one stretch of each tensor, which may be all of it or nothing.
class FlatLayout {
 public:
  // In elements. Even in bf16, each tensor and each row is as well aligned as a tensor of its own.
  static constexpr int64_t kAlignment = 128;

  FlatLayout(const std::vector<int64_t>& counts, int ranks) : ranks_(ranks) {
    int64_t next = 0;
    for (const int64_t count : counts) {
      places_.push_back({next, next + count});
      next = aligned(next + count);
    }
    row_length_ = aligned((next + ranks - 1) / ranks);
  }

  int64_t size() const { return ranks_ * row_length_; }
  Range row(int rank) const { return {rank * row_length_, (rank + 1) * row_length_}; }
  Range place(size_t tensor) const { return places_[tensor]; }

  // The elements of a tensor that lie in a rank's row, counted from the tensor's first.
  Range held(size_t tensor, int rank) const {
    const Range& place = places_[tensor];
    const auto within = [&](int64_t at) {
      return std::clamp(at, place.begin, place.end) - place.begin;
    };
    return {within(row(rank).begin), within(row(rank).end)};
  }

 private:
  static int64_t aligned(int64_t count) {
    return (count + kAlignment - 1) / kAlignment * kAlignment;
  }

  int ranks_;
  int64_t row_length_;
  std::vector<Range> places_;
};

}  // namespace coppice::dist
