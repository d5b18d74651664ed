#pragma once

#include <array>
#include <vector>

#include "data/transforms/image_view.h"
#include "tensor/tensor.h"

namespace coppice::data {

// Turns bytes into a model's input, (pixel / 255 - mean) / std, on the host or on the device. Both
// round to fp32 after each operation, as torchvision does, so all three give the same bits.
class Normalizer {
 public:
  // Takes one value for all channels, or one each. Throws InputError.
  Normalizer(const std::vector<double>& mean, const std::vector<double>& deviation,
             int64_t channels);

  // Writes the image in its own order, with no gaps.
  void write(const ImageView& image, float* output) const;
  // Queues the work for a channels-last batch of bytes, and does not wait for the device. `shifts`
  // and `erased` are kernel::StandardizePixels's.
  Tensor convert(const Tensor& bytes, DType dtype = DType::kFloat32, const Tensor& shifts = {},
                 const Tensor& erased = {}) const;

 private:
  struct Channel {
    float mean;
    float deviation;
    std::array<float, 256> by_pixel;
  };

  std::vector<Channel> channels_;
};

}  // namespace coppice::data
