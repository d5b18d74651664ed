#pragma once

#include <vector>

#include "data/formats/image_file.h"

namespace coppice::data {

// How to turn an image upright, which a camera notes in an EXIF tag and leaves to the reader. The
// stored pixels are mirrored first, and then transposed.
struct Orientation {
  // Of an image file. One with no tag, or a damaged one, is upright.
  static Orientation of(Bytes file);

  bool is_upright() const { return !mirrors_rows && !mirrors_columns && !transposes; }
  ImageSize upright(ImageSize stored) const;
  // Where a part of the upright image lies among the stored pixels.
  RegionRequest as_stored(const RegionRequest& request, ImageSize stored) const;
  // The result points into `pixels`, as `stored` may.
  ImageView upright(const ImageView& stored, std::vector<uint8_t>& pixels) const;

  bool mirrors_rows = false;     // Top for bottom.
  bool mirrors_columns = false;  // Left for right.
  bool transposes = false;
};

}  // namespace coppice::data
