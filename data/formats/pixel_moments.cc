#include "data/formats/pixel_moments.h"

#include <algorithm>
#include <cmath>

namespace coppice::data {

void PixelMoments::add(std::span<const uint8_t> pixels) {
  const int64_t channels = std::ssize(sums_);
  for (int64_t channel = 0; channel < channels; ++channel) {
    int64_t sum = 0;
    int64_t squares = 0;
    for (int64_t i = channel; i < std::ssize(pixels); i += channels) {
      sum += pixels[i];
      squares += pixels[i] * pixels[i];
    }
    sums_[channel] += sum;
    squares_[channel] += squares;
  }
  count_ += std::ssize(pixels) / channels;
}

void PixelMoments::set_normalization(ImageSplits& splits) const {
  const auto count = static_cast<double>(std::max<int64_t>(count_, 1));
  const auto scaled = [](double value) { return std::round(value / 255 * 1000) / 1000; };
  splits.mean.clear();
  splits.std.clear();
  for (size_t channel = 0; channel < sums_.size(); ++channel) {
    const double mean = static_cast<double>(sums_[channel]) / count;
    const double variance = static_cast<double>(squares_[channel]) / count - mean * mean;
    const double deviation = scaled(std::sqrt(std::max(variance, 0.0)));
    splits.mean.push_back(scaled(mean));
    splits.std.push_back(deviation > 0 ? deviation : 1);  // A flat channel is only centred.
  }
}

}  // namespace coppice::data
