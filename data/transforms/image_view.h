#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace coppice::data {

// In pixels.
struct ImageSize {
  bool operator==(const ImageSize&) const = default;

  int64_t height = 0;
  int64_t width = 0;
};

// A rectangle of whole pixels.
struct Region {
  bool operator==(const Region&) const = default;

  int64_t top = 0;
  int64_t left = 0;
  int64_t height = 0;
  int64_t width = 0;
};

struct RegionRequest {
  Region region;  // At full scale. It lies inside the image, and is not empty.
  // The source may shrink the region, as long as it keeps this many pixels each way. The default
  // asks for full scale, which gives exactly the pixels of the whole image.
  ImageSize at_least = {};
};

// A rectangle whose edges may fall inside pixels, like the `box` of Pillow's resize(). The first
// pixel spans 0 to 1.
struct Box {
  bool operator==(const Box&) const = default;

  double top = 0;
  double left = 0;
  double height = 0;
  double width = 0;
};

// The pixels that cover a requested region, in the order row, column, channel. It owns nothing.
struct ImageView {
  const uint8_t* row(int64_t y) const { return pixels + y * row_bytes; }

  const uint8_t* pixels = nullptr;
  int64_t height = 0;
  int64_t width = 0;
  int64_t channels = 0;
  int64_t row_bytes = 0;  // May be more than width * channels.
  // Where the region lies among these pixels. At full scale it is all of them. At a reduced scale
  // each edge is less than a pixel inside the view's.
  Box box;
};

// All of the image, at full scale.
inline RegionRequest whole_image(ImageSize size) { return {{0, 0, size.height, size.width}}; }

// The view's pixels, with no padding between rows.
std::vector<uint8_t> copy_of_pixels(const ImageView& view);

// Throws Error unless `region` lies inside the image and is not empty.
void check_region(const Region& region, ImageSize size);

// A part of a full-scale view.
ImageView window_on(const ImageView& image, const Region& region);

// The same, of an image whose rows have no padding.
ImageView view_of_region(const uint8_t* image, ImageSize size, int64_t channels,
                         const Region& region);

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

// Makes `buffer` hold at least `bytes`, and a vector register's worth more, so that a kernel may
// read past the last pixel. What one outsize image took is given back at the next ordinary one.
uint8_t* room_for(int64_t bytes, std::vector<uint8_t>& buffer);

}  // namespace coppice::data
