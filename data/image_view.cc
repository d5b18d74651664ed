#include "data/image_view.h"

#include "base/error.h"

namespace coppice::data {

void check_region(const Region& region, ImageSize size) {
  const auto [top, left, height, width] = region;
  if (top < 0 || left < 0 || height < 1 || width < 1 || height > size.height - top ||
      width > size.width - left) {
    fail("ImageSource: a region of ", width, 'x', height, " at column ", left, " and row ", top,
         " does not fit an image of ", size.width, 'x', size.height);
  }
}

ImageView view_of_region(const uint8_t* image, ImageSize size, int64_t channels,
                         const Region& region) {
  check_region(region, size);
  return {.pixels = image + (region.top * size.width + region.left) * channels,
          .height = region.height,
          .width = region.width,
          .channels = channels,
          .row_bytes = size.width * channels,
          .box = {0, 0, static_cast<double>(region.height), static_cast<double>(region.width)}};
}

}  // namespace coppice::data
