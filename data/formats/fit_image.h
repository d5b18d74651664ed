#pragma once

#include <cstdint>
#include <vector>

#include "data/image_view.h"

namespace coppice::data {

// The view's box at another size, bicubic and antialiased. The result points into `pixels`.
ImageView fit_image(const ImageView& image, ImageSize size, std::vector<uint8_t>& pixels);

}  // namespace coppice::data
