#pragma once

#include "data/image_source.h"
#include "data/transforms/resize.h"
#include "tensor/random.h"

namespace coppice::data {

// How a stored image comes to have the model's size.
enum class Framing {
  kWhole,              // It has that size already.
  kCentreCrop,         // torchvision's Resize and CenterCrop, to the byte.
  kRandomResizedCrop,  // A JPEG may be decoded at a reduced scale first.
};

// The transforms of one image's bytes, in the order in which they apply.
struct PixelOptions {
  Framing framing = Framing::kWhole;
  ImageSize size;           // Of either crop.
  int64_t resize_size = 0;  // The shorter side before a centre crop.
  Interpolation interpolation = Interpolation::kBilinear;
  // Pads each side with this many black pixels, then crops to the first size at a random place.
  int64_t crop_padding = 0;
  bool flip = false;  // Left to right, half of the time.
  bool trivial_augment = false;
  bool squashes = false;  // Before a centre crop, the longer side becomes `resize_size` too.
};

// Reads images and transforms them, in memory that it reuses. Each thread needs its own.
class ImagePipeline {
 public:
  // The result lasts until the next call.
  ImageView run(const ImageSource& source, int64_t index, const PixelOptions& options,
                Random& random);

 private:
  Picture centre_crop_of(const ImageSource& source, int64_t index, const PixelOptions& options,
                         bool mirrored);
  Picture random_crop_of(const ImageSource& source, int64_t index, const PixelOptions& options,
                         bool mirrored, Random& random);
  Picture resized(const ImageView& input, const Filter& rows, Filter& columns, bool mirrored);

  ImageScratch decoding_;
  ResizeScratch resizing_;
  std::vector<uint8_t> framed_;
  std::vector<uint8_t> shifted_;
  std::vector<uint8_t> spare_;
};

}  // namespace coppice::data
