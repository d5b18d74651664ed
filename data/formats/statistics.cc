#include "data/formats/statistics.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "base/sha256.h"
#include "base/text.h"
#include "data/formats/image_file.h"
#include "data/formats/subset.h"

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

constexpr int64_t kSamples = 1024;
constexpr int64_t kMostHashedBytes = 64 << 20;

// Empty for a bad image.
Bytes pixels_or_none(const ImageSource& images, int64_t index, std::vector<uint8_t>& scratch) {
  try {
    return images.pixels(index, scratch);
  } catch (const BadImage&) {
    return {};
  }
}

// An image of one flat colour becomes its first pixel, so that such images of any size are equal.
Bytes collapse_if_flat(Bytes pixels, int64_t channels) {
  const Bytes rest = pixels.subspan(std::min<size_t>(channels, pixels.size()));
  const bool is_flat = std::ranges::equal(rest, pixels.first(rest.size()));
  return is_flat ? pixels.first(pixels.size() - rest.size()) : pixels;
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

void measure_sample(const ImageSource& images, ImageSplits& splits) {
  PixelMoments moments(splits.shape.channels);
  std::vector<uint8_t> scratch;
  for (const int64_t index : evenly_spaced(kSamples, images.size())) {
    moments.add(pixels_or_none(images, index, scratch));
  }
  moments.set_normalization(splits);
}

void require_variety(const ImageSource& images, const std::string& what) {
  const int64_t channels = images.shape().channels;
  std::vector<uint8_t> scratch;
  std::vector<uint8_t> first;
  std::string example;
  std::set<int64_t> labels;
  for (const int64_t index : evenly_spaced(kSamples, images.size())) {
    const Bytes image = collapse_if_flat(pixels_or_none(images, index, scratch), channels);
    if (image.empty()) continue;
    if (labels.empty()) {
      first.assign(image.begin(), image.end());
      example = images.name(index);
    }
    if (!std::ranges::equal(image, first)) return;
    labels.insert(images.label(index));
  }
  if (labels.size() < 2) return;
  const char* cause = std::ssize(first) == channels
                          ? "of one flat colour. Check how they were saved: transparency is laid "
                            "over white, and 16-bit samples keep their high byte."
                          : "the same. Check the program that wrote them.";
  refuse_fmt("--data: nothing tells the classes apart: {}, such as {}, are all {}", what, example,
             cause);
}

std::string sampled_checksum(const ImageSource& images) {
  Sha256 hash;
  for (int64_t i = 0; i < images.size(); ++i) hash.add(fmt::format("{} ", images.label(i)));
  // Photos are slow to decode, so fewer of them are taken.
  constexpr int64_t kPhotoBytes = 1 << 19;
  const int64_t bytes = images.shape().count() > 0 ? images.shape().count() : kPhotoBytes;
  const int64_t count = std::clamp<int64_t>(kMostHashedBytes / bytes, 1, kSamples);
  std::vector<uint8_t> scratch;
  for (const int64_t index : evenly_spaced(count, images.size())) {
    const Bytes pixels = pixels_or_none(images, index, scratch);
    hash.add(fmt::format("\n{} ", pixels.size()));
    hash.add(text_of(pixels));
  }
  return hash.digest();
}

}  // namespace coppice::data
