#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "base/range.h"
#include "data/transforms/picture.h"

namespace coppice::data {

// Weights are fixed-point numbers. With this many bits they round as Pillow's do.
inline constexpr int kWeightBits = 22;

// A resize along one axis: the source from `begin` to `begin + length` becomes `output_size`
// pixels.
struct Stretch {
  int64_t source_size;
  double begin;
  double length;
  int64_t output_size;
};

// For each output pixel along one axis, the run of source pixels that it blends, and their weights.
// When it shrinks, the filter widens to match: that is the antialiasing.
class Filter {
 public:
  // Only the output pixels in `window` are made.
  Filter(Interpolation interpolation, const Stretch& stretch, Range window);
  Filter(Interpolation interpolation, const Stretch& stretch)
      : Filter(interpolation, stretch, {0, stretch.output_size}) {}

  int64_t size() const { return std::ssize(taps_); }
  // The source pixels that any output reads.
  Range source() const { return source_; }
  // Counted from source().begin.
  int64_t first(int64_t output) const { return taps_[output].first - source_.begin; }
  std::span<const int32_t> weights(int64_t output) const {
    return std::span(weights_).subspan(taps_[output].offset, taps_[output].count);
  }

  // Reverses the outputs, which flips the image at no cost.
  void mirror();

 private:
  struct Taps {
    int64_t first;
    int64_t offset;  // In weights_.
    int64_t count;
  };

  void add_nearest(const Stretch& stretch, Range window);
  void add_blends(Interpolation interpolation, const Stretch& stretch, Range window);

  std::vector<Taps> taps_;
  std::vector<int32_t> weights_;
  Range source_;
};

}  // namespace coppice::data
