#pragma once

#include <algorithm>
#include <cstdint>

#include "tensor/backend/convolution.h"
#include "tensor/cpu/simd/images.h"
#include "tensor/cpu/simd/lookahead.h"

namespace coppice::cpu {

inline Images images_of(const View& view) {
  return {view.data, view.dtype == DType::kBFloat16, view.shape[0], view.shape[2], view.shape[3], view.shape[1]};
}

// The rows from `first` up to `end`, counted through all the images, as far as there are any.
inline Lookahead rows_ahead(const Images& images, int64_t first, int64_t end) {
  const auto start_of = [&](int64_t row) {
    return static_cast<const char*>(images.data) + std::clamp<int64_t>(row, 0, images.count * images.height) * images.width * images.channels * (images.is_bf16 ? 2 : 4);
  };
  return {start_of(first), start_of(end)};
}

enum class Direction {
  kForward,   // From the input to the output. The weight's gradient pairs the same pixels.
  kBackward,  // From the output's gradient to the input's.
};

// The operands of one pass of a convolution. Each is the value or its gradient, as the pass has it.
struct ConvLayer {
  int64_t weights() const { return weight.count * weight.height * weight.width * weight.channels; }
  int64_t output_pixels() const { return output.count * output.height * output.width; }
  const Images& source(Direction direction) const { return direction == Direction::kForward ? input : output; }
  const Images& target(Direction direction) const { return direction == Direction::kForward ? output : input; }

  kernel::ConvGeometry geometry;
  Images input;
  Images weight;
  Images output;
};

}  // namespace coppice::cpu
