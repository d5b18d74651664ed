#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "data/image_view.h"

namespace coppice::data {

enum class Interpolation { kNearest, kBilinear, kBicubic };

// Pixels that a transform may change, in the order row, column, channel, with no gaps. It owns
// nothing.
struct Picture {
  int64_t row_bytes() const { return width * channels; }
  uint8_t* row(int64_t y) const { return pixels + y * row_bytes(); }
  std::span<uint8_t> bytes() const { return {pixels, row(height)}; }
  ImageSize size() const { return {height, width}; }
  ImageView view() const { return view_of_region(pixels, size(), channels, {0, 0, height, width}); }

  uint8_t* pixels = nullptr;
  int64_t height = 0;
  int64_t width = 0;
  int64_t channels = 0;
};

// A picture in `memory`, which grows if it must and never shrinks.
inline Picture picture_in(std::vector<uint8_t>& memory, ImageSize size, int64_t channels) {
  const auto bytes = static_cast<size_t>(size.height * size.width * channels);
  if (memory.size() < bytes) memory.resize(bytes);
  return {memory.data(), size.height, size.width, channels};
}

}  // namespace coppice::data
