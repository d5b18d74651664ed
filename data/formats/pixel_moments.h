#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "data/image_splits.h"

namespace coppice::data {

// Each channel's mean and deviation. The sums are integers, so every machine gets the same result.
class PixelMoments {
 public:
  explicit PixelMoments(int64_t channels) : sums_(channels), squares_(channels) {}

  // Whole pixels, with their channels interleaved.
  void add(std::span<const uint8_t> pixels);
  // Sets `mean` and `std`, for pixels scaled to [0, 1], to three decimals.
  void set_normalization(ImageSplits& splits) const;

 private:
  std::vector<int64_t> sums_;
  std::vector<int64_t> squares_;
  int64_t count_ = 0;
};

}  // namespace coppice::data
