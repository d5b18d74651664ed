#pragma once

#include <algorithm>
#include <cstdint>

#include "base/range.h"
#include "tensor/backend/convolution.h"
#include "tensor/cpu/simd/images.h"
#include "tensor/cpu/simd/lookahead.h"

namespace coppice::cpu {

inline constexpr std::array<int64_t, 2> kOnes = {1, 1};

inline Images images_of(const View& view) {
  return {view.data,    view.dtype == DType::kBFloat16, view.shape[0], view.shape[2], view.shape[3],
          view.shape[1]};
}

inline int64_t elements_in(const Images& images) {
  return images.count * images.height * images.width * images.channels;
}

// Some bands of rows, counted through all the images, and the row below them.
inline Lookahead bands_ahead(const Images& images, Range bands, int64_t bands_per_image,
                             int64_t band_height) {
  const auto start_of = [&](int64_t band, int64_t rows_below) {
    const int64_t row =
        band / bands_per_image * images.height + band % bands_per_image * band_height + rows_below;
    const int64_t element = std::min(row * images.width * images.channels, elements_in(images));
    return static_cast<const char*>(images.data) + element * (images.is_bf16 ? 2 : 4);
  };
  return {start_of(bands.begin, 0), start_of(bands.end, 1)};
}

enum class Direction {
  kForward,   // From the input to the output.
  kBackward,  // From the output's gradient to the input's.
};

// The operands of one pass of a convolution. Each is the value or its gradient, as the pass has it.
struct ConvLayer {
  int64_t weights() const { return elements_in(weight); }
  int64_t output_pixels() const { return output.count * output.height * output.width; }
  const Images& source(Direction direction) const {
    return direction == Direction::kForward ? input : output;
  }
  const Images& target(Direction direction) const {
    return direction == Direction::kForward ? output : input;
  }

  kernel::ConvGeometry geometry;
  Images input;
  Images weight;
  Images output;
};

}  // namespace coppice::cpu
