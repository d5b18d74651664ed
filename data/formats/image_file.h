#pragma once

#include <string>

#include "data/formats/decoding.h"

// JPEG and PNG files, told apart by their content. Each function but the first two throws BadImage.
namespace coppice::data {

bool is_jpeg(Bytes file);
bool is_png(Bytes file);

// The result points into `buffer`.
Bytes read_image_file(const std::string& path, std::vector<uint8_t>& buffer);

// As RGB, and upright: `choose` sees the image as a viewer shows it.
ImageView decode_image(const std::string& name, Bytes file, const ChooseRegion& choose,
                       std::vector<uint8_t>& pixels);

ImageSize size_of_image(const std::string& name, Bytes file);

}  // namespace coppice::data
