#pragma once

#include <string>

#include "data/image_view.h"

namespace coppice::data {

struct JpegSettings {
  int quality = 90;
  bool halves_colour = true;  // 4:2:0, which halves the blocks to decode. Otherwise 4:4:4.
};

// A baseline JPEG file of an image with 1 or 3 channels.
std::string encode_jpeg(const ImageView& image, const JpegSettings& settings);

}  // namespace coppice::data
