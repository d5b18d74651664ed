#pragma once

#include <array>
#include <cstdint>

#include "tensor/cpu/context.h"
#include "tensor/cpu/conv_layer.h"

// What Winograd's passes share: where transformed values lie, and which squares they come from.
namespace coppice::cpu::winograd {

// The shape of some Spectra.
struct Extent {
  // An odd number of lines for each point, or all 36 would compete for one set of the cache.
  int64_t point_stride() const { return (panels * rows | 1) * kPanel; }
  int64_t floats() const { return kPoints * point_stride(); }
  Spectra at(float* data) const { return {data, point_stride(), rows * kPanel}; }

  int64_t panels;
  int64_t rows;
};

inline float* place(const Spectra& spectra, int64_t point, int64_t panel, int64_t row = 0) {
  return spectra.data + point * spectra.point_stride + panel * spectra.panel_stride + row * kPanel;
}

inline Spectra from(const Spectra& spectra, int64_t panel, int64_t row) {
  return {place(spectra, 0, panel, row), spectra.point_stride, spectra.panel_stride};
}

inline int64_t panels_of(const Images& images) { return images.channels / kPanel; }

inline Squares squares_of(const Images& images, Range numbers, Range panels) {
  return {divide_up(images.height, kSquareSide), divide_up(images.width, kSquareSide), numbers,
          panels};
}

// The piece that starts at `first`.
inline Range piece(int64_t first, int64_t most, int64_t end) {
  return {first, std::min(end, first + most)};
}

// The pixels that the next two transforms will visit, fetched while the products are made.
class NextPixels {
 public:
  NextPixels() = default;
  NextPixels(const Images& first, Range first_squares, const Images& second, Range second_squares)
      : aheads_{ahead_of(first, first_squares), ahead_of(second, second_squares)} {}

  void spread_over(int64_t steps) {
    for (Lookahead& ahead : aheads_) ahead.spread_over(steps);
  }
  void step() {
    for (Lookahead& ahead : aheads_) ahead.step();
  }

 private:
  static Lookahead ahead_of(const Images& images, Range numbers) {
    const Squares squares = squares_of(images, numbers, {});
    return bands_ahead(images,
                       {numbers.begin / squares.across, divide_up(numbers.end, squares.across)},
                       squares.down, kSquareSide);
  }

  std::array<Lookahead, 2> aheads_;
};

}  // namespace coppice::cpu::winograd
