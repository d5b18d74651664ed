#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <vector>

#include "data/dataset.h"
#include "data/image_source.h"

namespace coppice::data {

struct ImageOptions {
  // One value for all channels, or one each. A pixel becomes (pixel / 255 - mean) / std.
  std::vector<double> mean = {0};
  std::vector<double> std = {1};
  // Pads each side with this many black pixels, then crops to the first size at a random place.
  int64_t crop_padding = 0;
  bool flip = false;  // Left to right, half of the time.
  int64_t limit = 0;  // Keeps at most the first `limit` images; 0 keeps all.
};

// Image classification. Its fields are "image" (fp32, [C, H, W], channels-last) and "label"
// (int64).
class ImageDataset final : public Dataset {
 public:
  // Throws InputError if the options do not suit the images.
  ImageDataset(std::shared_ptr<const ImageSource> source, const ImageOptions& options);

  int64_t size() const override { return size_; }
  std::vector<Field> fields() const override;
  void get(int64_t index, Random& random, Sample& sample) const override;

 private:
  std::shared_ptr<const ImageSource> source_;
  ImageShape shape_;
  int64_t size_;
  int64_t crop_padding_;
  bool flip_;
  std::vector<std::array<float, 256>> normalized_;  // By channel, then by pixel value.
};

}  // namespace coppice::data
