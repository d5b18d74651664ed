#include "tensor/cpu/simd/winograd_loops.h"

#include "tensor/cpu/simd/winograd_lines.h"

namespace coppice::cpu::COPPICE_ISA {
namespace {

using lines::in_both_directions;

// The 36 points of one vector of channels. `channel` counts from the first that `spectra` holds.
struct Points {
  COPPICE_SCALAR Points(const Spectra& spectra, int64_t row, uint64_t channel)
      : data(spectra.data + channel / kPanel * spectra.panel_stride + row * kPanel +
             channel % kPanel),
        stride(spectra.point_stride) {}

  COPPICE_SCALAR Vector operator()(int i, int j) const { return load(data + (6 * i + j) * stride); }
  COPPICE_SCALAR void operator()(int i, int j, Vector value) const {
    store(data + (6 * i + j) * stride, value);
  }

  float* data;
  int64_t stride;
};

// Calls body(row, channel, pixels) for each vector of channels of each square. `pixels` point to
// the first of the channels, or beyond the image's edge, are `outside`.
template <int side, class T, class Body>
COPPICE_SCALAR void for_each_square(const Images& images, T* elements, T* outside, int64_t padding,
                                    const Squares& squares, const Body& body) {
  const int64_t first = squares.numbers.begin;
  const int64_t channels = (squares.panels.end - squares.panels.begin) * kPanel;
  int64_t image = first / squares.across / squares.down;
  int64_t down = first / squares.across % squares.down;
  int64_t across = first % squares.across;
  for (int64_t row = 0; row < squares.numbers.end - first; ++row) {
    T* pixels[side][side];
    for (int i = 0; i < side; ++i) {
      const int64_t y = down * kSquareSide - padding + i;
      for (int j = 0; j < side; ++j) {
        const int64_t x = across * kSquareSide - padding + j;
        const int64_t pixel = (image * images.height + y) * images.width + x;
        const bool is_inside = y >= 0 && y < images.height && x >= 0 && x < images.width;
        pixels[i][j] = is_inside
                           ? elements + pixel * images.channels + squares.panels.begin * kPanel
                           : outside;
      }
    }
    for (int64_t channel = 0; channel < channels; channel += kLanes) body(row, channel, pixels);
    if (++across < squares.across) continue;
    across = 0;
    if (++down < squares.down) continue;
    down = 0;
    ++image;
  }
}

template <class Line>
COPPICE_SCALAR void from_pixels(const Images& images, int64_t padding, const Squares& squares,
                                const float* zeros, Spectra to) {
  with_elements(images, [&]<class T>(const T* elements) {
    for_each_square<Line::kIn>(images, elements, reinterpret_cast<const T*>(zeros), padding,
                               squares, [&](int64_t row, int64_t channel, const auto& pixels) {
                                 in_both_directions<Line>(
                                     [&](int i, int j) { return load(pixels[i][j] + channel); },
                                     Points(to, row, channel));
                               });
  });
}

[[gnu::flatten]] void from_inputs(const Images& x, const Squares& squares, const float* zeros,
                                  Spectra to) {
  from_pixels<lines::FromInput>(x, 1, squares, zeros, to);
}

[[gnu::flatten]] void from_output_grads(const Images& dy, const Squares& squares,
                                        const float* zeros, Spectra to) {
  from_pixels<lines::FromOutputGrad>(dy, 0, squares, zeros, to);
}

[[gnu::flatten]] void to_outputs(Spectra from, const Squares& squares, const Images& y) {
  with_elements(y, [&]<class T>(T* elements) {
    for_each_square<kSquareSide, T>(
        y, elements, nullptr, 0, squares, [&](int64_t row, int64_t channel, const auto& pixels) {
          in_both_directions<lines::ToOutput>(Points(from, row, channel),
                                              [&](int i, int j, Vector value) {
                                                if (pixels[i][j] != nullptr)
                                                  store(pixels[i][j] + channel, value);
                                              });
        });
  });
}

[[gnu::flatten]] void from_filters(const Images& weight, FilterBlock block, Spectra to) {
  const int64_t pitch = weight.channels;
  with_elements(weight, [&]<class T>(const T* elements) {
    const int64_t first = block.panels.begin * kPanel;
    for (int64_t out = first; out < block.panels.end * kPanel; out += kLanes) {
      const T* filters[kLanes];
      for (int lane = 0; lane < kLanes; ++lane) filters[lane] = elements + (out + lane) * 9 * pitch;
      for (int64_t in = block.rows.begin; in < block.rows.end; in += 4) {
        Vector taps[9][4];
        for (int tap = 0; tap < 9; ++tap) load_transposed(filters, tap * pitch + in, taps[tap]);
#pragma GCC unroll 1
        for (int next = 0; next < 4; ++next) {
          in_both_directions<lines::FromFilter>(
              [&](int i, int j) { return taps[3 * i + j][next]; },
              Points(to, in + next - block.rows.begin, out - first));
        }
      }
    }
  });
}

// Calls body(offset of the first tap, points) for each vector of input channels of each filter.
template <class Body>
COPPICE_SCALAR void for_each_filter(int64_t pitch, FilterBlock block, Spectra spectra,
                                    const Body& body) {
  const int64_t first = block.panels.begin * kPanel;
  for (int64_t out = block.rows.begin; out < block.rows.end; ++out) {
    for (int64_t in = first; in < block.panels.end * kPanel; in += kLanes) {
      body(out * 9 * pitch + in, Points(spectra, out - block.rows.begin, in - first));
    }
  }
}

[[gnu::flatten]] void from_filters_for_backward(const Images& weight, FilterBlock block,
                                                Spectra to) {
  const int64_t pitch = weight.channels;
  with_elements(weight, [&]<class T>(const T* elements) {
    for_each_filter(pitch, block, to, [&](int64_t offset, const Points& points) {
      in_both_directions<lines::FromFilter>(
          [&](int i, int j) { return load(elements + offset + (8 - 3 * i - j) * pitch); }, points);
    });
  });
}

[[gnu::flatten]] void to_filter_grads(Spectra from, FilterBlock block, const Images& grad_weight) {
  const int64_t pitch = grad_weight.channels;
  auto* const elements = static_cast<float*>(grad_weight.data);
  for_each_filter(pitch, block, from, [&](int64_t offset, const Points& points) {
    in_both_directions<lines::ToFilterGrad>(points, [&](int i, int j, Vector value) {
      store(elements + offset + (3 * i + j) * pitch, value);
    });
  });
}

}  // namespace

const WinogradLoops kWinogradLoops = {
    .from_inputs = from_inputs,
    .to_outputs = to_outputs,
    .from_output_grads = from_output_grads,
    .from_filters = from_filters,
    .from_filters_for_backward = from_filters_for_backward,
    .to_filter_grads = to_filter_grads,
};

}  // namespace coppice::cpu::COPPICE_ISA
