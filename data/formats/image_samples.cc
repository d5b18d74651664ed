#include "data/formats/image_samples.h"

#include <algorithm>
#include <set>

#include "base/sha256_stream.h"
#include "base/text.h"
#include "data/formats/decoding.h"
#include "data/formats/pixel_moments.h"
#include "data/formats/selection.h"

namespace coppice::data {
namespace {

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

// An image of one flat colour is its first pixel, whatever its size.
Bytes essence_of(Bytes pixels, int64_t channels) {
  const Bytes rest = pixels.subspan(std::min<size_t>(channels, pixels.size()));
  const bool is_flat = std::ranges::equal(rest, pixels.first(rest.size()));
  return is_flat ? pixels.first(pixels.size() - rest.size()) : pixels;
}

}  // namespace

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
    const Bytes image = essence_of(pixels_or_none(images, index, scratch), channels);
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
