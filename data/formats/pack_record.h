#pragma once

#include <cstdint>
#include <string>

#include "data/formats/pack_layout.h"
#include "data/image_source.h"

namespace coppice::data {

struct RecordSettings {
  RecordKind kind = RecordKind::kJpeg;
  int64_t max_side = 512;
  int quality = 90;
};

struct PackRecord {
  ImageSize size;
  std::string content;
};

// `size` shrunk, in proportion, until neither side is over `max_side`.
ImageSize fitted_size(ImageSize size, int64_t max_side);

// Decodes the whole image, so a damaged one throws BadImage here and not in training.
//
// An image that may be scored is stored for fidelity: a JPEG file that fits is kept as it is. Any
// other is stored for speed: it is encoded again, unless its file is already as small and as quick
// to decode.
PackRecord make_record(const ImageSource& source, int64_t index, bool may_be_scored,
                       const RecordSettings& settings, ImageScratch& scratch);

}  // namespace coppice::data
