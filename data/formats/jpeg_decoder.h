#pragma once

#include <string>

#include "data/formats/decoding.h"

namespace coppice::data {

// Decodes as little as will cover the chosen region, to 3 channels, or to 1 for grey. Grey, CMYK
// and YCCK files are converted as Pillow converts them. Throws BadImage.
ImageView decode_jpeg(const std::string& name, Bytes file, int64_t channels,
                      const ChooseRegion& choose, std::vector<uint8_t>& pixels);

struct JpegHeader {
  ImageSize size;
  bool is_baseline = false;  // One scan of Huffman codes: the quickest kind to decode.
};

JpegHeader read_jpeg_header(const std::string& name, Bytes file);

}  // namespace coppice::data
