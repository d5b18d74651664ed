#include "data/formats/pixel_moments.h"

#include <algorithm>
#include <cmath>

namespace coppice::data {
namespace {

// In runs of a fixed length, with 32-bit sums, which the compiler vectorises.
void add_grey(std::span<const uint8_t> pixels, int64_t& sum, int64_t& squares) {
  constexpr size_t kRun = 1024;
  for (; pixels.size() >= kRun; pixels = pixels.subspan(kRun)) {
    int32_t run_sum = 0;
    int32_t run_squares = 0;
    for (const int32_t pixel : pixels.first<kRun>()) {
      run_sum += pixel;
      run_squares += pixel * pixel;
    }
    sum += run_sum;
    squares += run_squares;
  }
  for (const int64_t pixel : pixels) {
    sum += pixel;
    squares += pixel * pixel;
  }
}

}  // namespace

void PixelMoments::add(std::span<const uint8_t> pixels) {
  const int64_t channels = std::ssize(sums_);
  if (channels == 1) {
    add_grey(pixels, sums_[0], squares_[0]);
    count_ += std::ssize(pixels);
    return;
  }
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
