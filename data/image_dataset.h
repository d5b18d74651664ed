#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "data/dataset.h"
#include "data/image_source.h"
#include "data/transforms/auto_augment.h"
#include "data/transforms/mix.h"
#include "data/transforms/normalizer.h"
#include "data/transforms/resize.h"
#include "tensor/types/random.h"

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
  AugmentOptions auto_augment;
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

// The transforms apply in the order of these fields.
struct ImageOptions {
  PixelOptions pixels;
  // One value for all channels, or one each. A pixel becomes (pixel / 255 - mean) / std.
  std::vector<double> mean = {0};
  std::vector<double> std = {1};
  double erase_probability = 0;  // Of setting a random rectangle to zero.
  MixOptions mix;                // Within each shard.
  int64_t classes = 0;           // Needed only for mixing.

  // Uploads a quarter as much, and leaves it to the device to normalise. No value changes.
  bool sends_bytes = false;
  int64_t limit = 0;   // Keeps at most the first `limit` images; 0 keeps all.
  std::string advice;  // Added to the message of a BadImage.
  // These two go with `sends_bytes`. The device also shifts and flips, unless the images are
  // resized or auto-augmented. No value changes.
  bool shifts_on_device = false;
  bool is_bf16 = false;  // "image" is rounded to bf16. Not for mixing.
};

// Image classification. A batch has "image" (fp32 by default, [N, C, H, W], channels-last) and
// "label" (int64, [N]). With mixing, "label" is each class's probability instead (fp32, [N,
// classes]).
class ImageDataset final : public Dataset {
 public:
  // Throws InputError if the options do not suit the images.
  ImageDataset(std::shared_ptr<const ImageSource> source, const ImageOptions& options);

  // Of the images in a batch.
  ImageShape shape() const { return shape_; }

  int64_t size() const override { return size_; }
  std::vector<Field> fields() const override;
  void get(int64_t index, Random& random, Sample& sample) const override;
  void finish(Batch& batch, const FilledRows& rows) const override;

 private:
  bool leaves_shifts() const;
  ImageView read_image(int64_t index, Random& random, Sample& sample) const;
  void write_image(const ImageView& image, Random& random, Sample& sample) const;
  void write_label(int64_t label, Sample& sample) const;

  std::shared_ptr<const ImageSource> source_;
  ImageOptions options_;
  ImageShape shape_;
  int64_t size_;
  Normalizer normalizer_;
};

}  // namespace coppice::data
