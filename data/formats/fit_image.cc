#include "data/formats/fit_image.h"

#include "data/formats/decoding.h"
#include "data/transforms/resize.h"

namespace coppice::data {

ImageView fit_image(const ImageView& image, ImageSize size, std::vector<uint8_t>& pixels) {
  const Box& box = image.box;
  const Filter rows(Interpolation::kBicubic, {image.height, box.top, box.height, size.height});
  const Filter columns(Interpolation::kBicubic, {image.width, box.left, box.width, size.width});
  const Picture output{room_for(size.height * size.width * image.channels, pixels), size.height,
                       size.width, image.channels};
  ResizeScratch scratch;
  resize(window_on(image, source_region(rows, columns)), rows, columns, output, scratch);
  return output.view();
}

}  // namespace coppice::data
