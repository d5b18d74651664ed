#pragma once

#include <string>

#include "data/formats/decoding.h"

namespace coppice::data {

// Any PNG file as 8-bit RGB, at full scale. What is transparent is laid over white. As in Pillow,
// gamma is ignored. 16-bit samples keep their high byte. Throws BadImage.
ImageView decode_png(const std::string& name, Bytes file, const ChooseRegion& choose,
                     std::vector<uint8_t>& pixels);

// Reads only the header.
ImageSize png_size(const std::string& name, Bytes file);

}  // namespace coppice::data
