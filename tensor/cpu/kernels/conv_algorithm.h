#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "base/range.h"
#include "tensor/backend/convolution.h"
#include "tensor/cpu/kernels/context.h"
#include "tensor/cpu/kernels/images.h"
#include "tensor/cpu/kernels/lookahead.h"

namespace coppice::cpu {

inline constexpr std::array<int64_t, 2> kOnes = {1, 1};

inline Images images_of(const View& view) {
  if (const Shape& shape = view.shape; shape.rank() == 5) {
    return {view.data, false, shape[0] * shape[4], shape[1], shape[2], shape[3], true};
  }
  return {view.data,    view.dtype == DType::kBFloat16, view.shape[0], view.shape[2], view.shape[3],
          view.shape[1]};
}

inline int64_t elements_in(const Images& images) {
  return images.count * images.height * images.width * images.channels;
}

inline float element_of(const Images& images, int64_t index) {
  if (images.is_bf16) return static_cast<const BFloat16*>(images.data)[index];
  return static_cast<const float*>(images.data)[index];
}

// Rows are counted through all the images. Those past the end are left out.
inline void look_at_rows(Lookahead& ahead, const Images& images, Range rows) {
  const int64_t pitch = images.width * images.channels * (images.is_bf16 ? 2 : 4);
  const int64_t count = std::min(rows.end, images.count * images.height) - rows.begin;
  ahead.add({moved(static_cast<const char*>(images.data), rows.begin * pitch), count * pitch},
            images.norm);
}

// Some bands of rows, counted through all the images, and the row below them.
inline void look_at_bands(Lookahead& ahead, const Images& images, Range bands,
                          int64_t bands_per_image, int64_t band_height) {
  const auto top_of = [&](int64_t band) {
    return band / bands_per_image * images.height + band % bands_per_image * band_height;
  };
  look_at_rows(ahead, images, {top_of(bands.begin), top_of(bands.end) + 1});
}

enum class Direction {
  kForward,   // From the input to the output.
  kBackward,  // From the output's gradient to the input's.
};

// The operands of one pass of a convolution. Each is a value or its gradient, depending on the
// pass.
struct ConvLayer {
  int64_t weights() const { return elements_in(weight); }
  int64_t output_pixels() const { return output.count * output.height * output.width; }
  // 1 x 1, with no stride, padding or groups.
  bool is_pointwise() const {
    return weight.height * weight.width == 1 && geometry.stride == kOnes &&
           geometry.padding == std::array<int64_t, 2>{} && geometry.groups == 1;
  }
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

enum class Pass { kForward, kBackwardInput, kBackwardWeight };

struct ConvCall {
  Direction direction() const {
    return pass == Pass::kForward ? Direction::kForward : Direction::kBackward;
  }

  Pass pass;
  ConvLayer layer;
  View mask;  // Of the weight, if it is pruned.
};

// One way to compute a convolution in fp32 or bf16. tensor/cpu/convolution.cc lists them all.
class ConvAlgorithm {
 public:
  explicit ConvAlgorithm(Context& context) : context_(context) {}
  virtual ~ConvAlgorithm() = default;

  // Whether it can do the call, and faster than those after it in the list. Algorithms round
  // differently, so the answer must not depend on timings or on the number of threads.
  virtual bool suits(const ConvCall& call) = 0;
  // Only for the call that suits() has just accepted.
  virtual void run(const ConvCall& call) = 0;

  // These are asked after suits() too. Whether run() heeds the `norm` of the images that it reads.
  virtual bool applies_norms(const ConvCall&) const { return false; }
  // Both gradients read the output's gradient. Whether, in place of run() for the input's,
  // run_backward() can read it once for the two.
  virtual bool joins_gradients(const ConvCall&) const { return false; }
  virtual void run_backward(const ConvLayer& /*for_input*/, const ConvLayer& /*for_weight*/) {}

 protected:
  Context& context_;
};

}  // namespace coppice::cpu
