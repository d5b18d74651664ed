#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "base/range.h"
#include "data/transforms/image_view.h"

namespace coppice::data {

// Weights are fixed-point numbers. With this many bits they round as Pillow's do.
inline constexpr int kWeightBits = 22;

// A resize along one axis: the source from `begin` to `begin + length` becomes `output_size`
// pixels.
struct ResizeAxis {
  int64_t source_size;
  double begin;
  double length;
  int64_t output_size;
};

// For each output pixel along one axis, the run of source pixels that it blends, and their weights.
// When it shrinks, the filter widens to match: that is the antialiasing.
class Filter {
 public:
  // Only the output pixels in `window` are made.
  Filter(Interpolation interpolation, const ResizeAxis& axis, Range window);
  Filter(Interpolation interpolation, const ResizeAxis& axis)
      : Filter(interpolation, axis, {0, axis.output_size}) {}

  int64_t size() const { return std::ssize(taps_); }
  // The source pixels that any output reads.
  Range source() const { return source_; }
  // Counted from source().begin.
  int64_t first(int64_t output) const { return taps_[output].first - source_.begin; }
  std::span<const int32_t> weights(int64_t output) const {
    return std::span(weights_).subspan(taps_[output].offset, taps_[output].count);
  }

  // Reverses the outputs, which flips the image at no cost.
  void mirror();

 private:
  struct Taps {
    int64_t first;
    int64_t offset;  // In weights_.
    int64_t count;
  };

  void add_nearest(const ResizeAxis& axis, Range window);
  void add_blends(Interpolation interpolation, const ResizeAxis& axis, Range window);

  std::vector<Taps> taps_;
  std::vector<int32_t> weights_;
  Range source_;
};

// The inner loops of resize() use only integers, so each version gives the same bytes.

// Lines of bytes, each `stride` after the last.
template <class Byte>
struct Lines {
  Byte* line(int64_t i) const { return first + i * stride; }

  Byte* first;
  int64_t stride;
};

// output[x] = the sum of weights[i] * input.line(i)[x], rounded and clamped to a byte.
using BlendLines = void (*)(Lines<const uint8_t> input, std::span<const int32_t> weights,
                            uint8_t* output, int64_t length);

void blend_lines_portable(Lines<const uint8_t> input, std::span<const int32_t> weights,
                          uint8_t* output, int64_t length);
// AVX2's if the processor has it.
BlendLines fastest_blend_lines();

// output.line(x)[y] = input.line(y)[x], for `count` input lines of `length` bytes.
void transpose_bytes(Lines<const uint8_t> input, int64_t count, int64_t length,
                     Lines<uint8_t> output);

// Working memory that one thread reuses from image to image.
struct ResizeScratch {
  std::vector<uint8_t> strip;
  std::vector<uint8_t> resized_strip;
  std::vector<uint8_t> resized_rows;
};

// Gives the very bytes of Pillow's resize(). `input` is the part of the source that the filters
// read, and `output` has their sizes.
void resize(const ImageView& input, const Filter& rows, const Filter& columns,
            const Picture& output, ResizeScratch& scratch,
            BlendLines blend = fastest_blend_lines());

// The part of a source that two filters read.
Region source_region(const Filter& rows, const Filter& columns);

// The view's box at another size, bicubic and antialiased. The result points into `pixels`.
ImageView fit_image(const ImageView& image, ImageSize size, std::vector<uint8_t>& pixels);

}  // namespace coppice::data
