#include "data/transforms/colour.h"

#include <algorithm>
#include <array>

namespace coppice::data {
namespace {

constexpr int kLevels = 256;
using Histogram = std::array<int64_t, kLevels>;

// ITU-R 601 luma, in 16-bit fixed point.
int grey_of(const uint8_t* pixel, int64_t channels) {
  if (channels != 3) return pixel[0];
  return (19595 * pixel[0] + 38470 * pixel[1] + 7471 * pixel[2] + 0x8000) >> 16;
}

// Goes from `plain` to `value` as the factor goes from 0 to 1, and on beyond it.
uint8_t blend(int plain, int value, float factor) {
  const float blended = static_cast<float>(plain) + factor * static_cast<float>(value - plain);
  return std::clamp(static_cast<int>(blended), 0, 255);
}

Histogram histogram_of(const Picture& picture, int64_t channel) {
  Histogram counts{};
  const std::span<uint8_t> bytes = picture.bytes();
  for (size_t i = channel; i < bytes.size(); i += picture.channels) ++counts[bytes[i]];
  return counts;
}

// Calls `map` once for each level, from 0 up.
template <class Map>
void map_channel(const Picture picture, int64_t channel, Map map) {
  std::array<uint8_t, kLevels> table;
  for (int level = 0; level < kLevels; ++level) {
    table[level] = std::clamp<int64_t>(map(level), 0, 255);
  }
  const std::span<uint8_t> bytes = picture.bytes();
  for (size_t i = channel; i < bytes.size(); i += picture.channels) bytes[i] = table[bytes[i]];
}

struct Extremes {
  explicit Extremes(const Histogram& counts) {
    while (counts[lowest] == 0) ++lowest;
    while (counts[highest] == 0) --highest;
  }

  int lowest = 0;
  int highest = kLevels - 1;
};

}  // namespace

ImageView in_grey(const ImageView& image, std::vector<uint8_t>& memory) {
  const Picture grey{room_for(image.height * image.width, memory), image.height, image.width, 1};
  for (int64_t y = 0; y < image.height; ++y) {
    for (int64_t x = 0; x < image.width; ++x) {
      grey.row(y)[x] = grey_of(image.row(y) + x * image.channels, image.channels);
    }
  }
  ImageView view = grey.view();
  view.box = image.box;
  return view;
}

void adjust_brightness(const Picture& picture, float factor) {
  for (uint8_t& value : picture.bytes()) value = blend(0, value, factor);
}

void adjust_saturation(const Picture& picture, float factor) {
  if (picture.channels != 3) return;
  const uint8_t* end = picture.row(picture.height);
  for (uint8_t* pixel = picture.pixels; pixel < end; pixel += 3) {
    const int grey = grey_of(pixel, 3);
    for (int i = 0; i < 3; ++i) pixel[i] = blend(grey, pixel[i], factor);
  }
}

void adjust_contrast(const Picture& picture, float factor) {
  const int64_t count = picture.height * picture.width;
  int64_t sum = 0;
  for (int64_t i = 0; i < count; ++i) {
    sum += grey_of(picture.pixels + i * picture.channels, picture.channels);
  }
  const auto mean = static_cast<int>((2 * sum + count) / (2 * count));
  for (uint8_t& value : picture.bytes()) value = blend(mean, value, factor);
}

void adjust_sharpness(const Picture& picture, float factor, std::vector<uint8_t>& scratch) {
  const Picture before = picture_in(scratch, picture.size(), picture.channels);
  std::ranges::copy(picture.bytes(), before.pixels);
  const int64_t across = picture.channels;
  const int64_t down = picture.row_bytes();
  // The blur counts a pixel five times and its eight neighbours once. It leaves the border alone.
  for (int64_t y = 1; y < picture.height - 1; ++y) {
    uint8_t* output = picture.row(y);
    for (int64_t x = across; x < down - across; ++x) {
      const uint8_t* centre = before.row(y) + x;
      int sum = 4 * *centre;
      for (int64_t dy = -1; dy <= 1; ++dy) {
        for (int64_t dx = -1; dx <= 1; ++dx) sum += centre[dy * down + dx * across];
      }
      output[x] = blend((sum + 6) / 13, *centre, factor);
    }
  }
}

void posterize(const Picture& picture, int bits) {
  for (uint8_t& value : picture.bytes()) value &= 0xFF00 >> bits;
}

void solarize(const Picture& picture, double threshold) {
  const Picture one_channel{picture.pixels, picture.height, picture.row_bytes(), 1};
  map_channel(one_channel, 0, [&](int level) { return level < threshold ? level : 255 - level; });
}

void autocontrast(const Picture& picture) {
  for (int64_t channel = 0; channel < picture.channels; ++channel) {
    const Extremes used(histogram_of(picture, channel));
    if (used.lowest == used.highest) continue;
    const double scale = 255.0 / (used.highest - used.lowest);
    map_channel(picture, channel,
                [&](int level) { return static_cast<int>(level * scale - used.lowest * scale); });
  }
}

void equalize(const Picture& picture) {
  for (int64_t channel = 0; channel < picture.channels; ++channel) {
    const Histogram counts = histogram_of(picture, channel);
    const int64_t share = (picture.height * picture.width - counts[Extremes(counts).highest]) / 255;
    if (share == 0) continue;
    int64_t darker = 0;
    map_channel(picture, channel, [&](int level) {
      const int64_t spread = (darker + share / 2) / share;
      darker += counts[level];
      return spread;
    });
  }
}

}  // namespace coppice::data
