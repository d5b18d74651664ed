#include "data/transforms/image_view.h"

#include "base/text.h"

namespace coppice::data {

std::vector<uint8_t> copy_of_pixels(const ImageView& view) {
  std::vector<uint8_t> pixels;
  pixels.reserve(view.height * view.width * view.channels);
  for (int64_t y = 0; y < view.height; ++y) {
    pixels.insert(pixels.end(), view.row(y), view.row(y) + view.width * view.channels);
  }
  return pixels;
}

void check_region(const Region& region, ImageSize size) {
  const auto [top, left, height, width] = region;
  if (top < 0 || left < 0 || height < 1 || width < 1 || height > size.height - top ||
      width > size.width - left) {
    fail_fmt(
        "ImageSource: a region of {}x{} at column {} and row {} does not fit an image of {}x{}",
        width, height, left, top, size.width, size.height);
  }
}

ImageView window_on(const ImageView& image, const Region& region) {
  check_region(region, {image.height, image.width});
  return {.pixels = image.row(region.top) + region.left * image.channels,
          .height = region.height,
          .width = region.width,
          .channels = image.channels,
          .row_bytes = image.row_bytes,
          .box = {0, 0, static_cast<double>(region.height), static_cast<double>(region.width)}};
}

ImageView view_of_region(const uint8_t* image, ImageSize size, int64_t channels,
                         const Region& region) {
  return window_on({image, size.height, size.width, channels, size.width * channels}, region);
}

uint8_t* room_for(int64_t bytes, std::vector<uint8_t>& buffer) {
  constexpr int64_t kSpareBytes = 64;
  constexpr int64_t kOutsizeBytes = 64 << 20;
  const int64_t needed = bytes + kSpareBytes;
  const int64_t held = std::ssize(buffer);
  if (needed > held || (held > kOutsizeBytes && needed < held / 8)) {
    buffer = std::vector<uint8_t>();  // Freed first, since nothing in it is kept.
    buffer.resize(needed);
  }
  return buffer.data();
}

}  // namespace coppice::data
