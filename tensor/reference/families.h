#pragma once

#include <array>
#include <cstdint>
#include <memory>

#include "tensor/backend/backend.h"
#include "tensor/types/shape.h"

namespace coppice::reference {

std::unique_ptr<kernel::ElementwiseKernels> make_elementwise();
std::unique_ptr<kernel::ReductionKernels> make_reduction();
std::unique_ptr<kernel::IndexingKernels> make_indexing();
std::unique_ptr<kernel::MatmulKernels> make_matmul();
std::unique_ptr<kernel::ConvolutionKernels> make_convolution();
std::unique_ptr<kernel::NormalizationKernels> make_normalization();
std::unique_ptr<kernel::LayerNormKernels> make_layer_norm();
std::unique_ptr<kernel::PoolingKernels> make_pooling();
std::unique_ptr<kernel::OptimizerKernels> make_optimizer();

// A window that slides over images, as in convolution and pooling. Pairs are (height, width).
struct Windows {
  // Calls visit(output pixel, place in the window, input pixel) for each place that is not
  // padding, in row-major order. Pixels are counted through the whole batch.
  template <class Visit>
  void for_each_tap(const Visit& visit) const {
    for (int64_t pixel = 0; pixel < output[0] * output[2] * output[3]; ++pixel) {
      const int64_t image = pixel / (output[2] * output[3]);
      const int64_t top = pixel / output[3] % output[2] * stride[0] - padding[0];
      const int64_t left = pixel % output[3] * stride[1] - padding[1];
      for (int64_t place = 0; place < size[0] * size[1]; ++place) {
        const int64_t y = top + place / size[1] * dilation[0];
        const int64_t x = left + place % size[1] * dilation[1];
        if (y >= 0 && y < input[2] && x >= 0 && x < input[3]) {
          visit(pixel, place, (image * input[2] + y) * input[3] + x);
        }
      }
    }
  }

  Shape input;
  Shape output;
  std::array<int64_t, 2> size;
  std::array<int64_t, 2> stride;
  std::array<int64_t, 2> padding;
  std::array<int64_t, 2> dilation{1, 1};
};

}  // namespace coppice::reference
