#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "data/image_source.h"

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

// The rest look at a fixed sample of the images. They pass over bad ones: whoever reads those later
// reports them, or skips them.

// Sets `mean` and `std` to those of up to 1,024 of `images`.
void measure_sample(const ImageSource& images, ImageSplits& splits);

// Throws InputError if images of different classes are all the same, or all of one flat colour.
// `what` names them in the message.
void require_variety(const ImageSource& images, const std::string& what);

// The SHA-256 of every label, and of the pixels of up to 1,024 images.
std::string sampled_checksum(const ImageSource& images);

}  // namespace coppice::data
