#include "tensor/cpu/winograd/loops.h"

#include <type_traits>

#include "tensor/cpu/kernels/loops.h"
#include "tensor/cpu/kernels/vector.h"

namespace coppice::cpu::COPPICE_ISA {
namespace {

// The 1-D transforms, which are applied along both axes. They evaluate and interpolate polynomials
// at 0, +-a, +-b and infinity. These a and b give a quarter of the worst error of the usual 1 and
// 2, which keeps the results within the tolerance of a plain sum.

constexpr float kA = 11.0F / 16;
constexpr float kB = 1.5F;
constexpr float kAA = kA * kA;
constexpr float kBB = kB * kB;
// The inverses of Lagrange's denominators at 0, +-a and +-b.
constexpr float kAtZero = 1 / (kAA * kBB);
constexpr float kAtA = 1 / (2 * kAA * (kAA - kBB));
constexpr float kAtB = 1 / (2 * kBB * (kBB - kAA));

struct FromInput {
  static constexpr int kIn = 6;
  static constexpr int kOut = 6;
  template <class Floats>
  COPPICE_SCALAR static void apply(const Floats (&d)[kIn], Floats (&m)[kOut]) {
    const Floats even_a = d[4] - kBB * d[2];
    const Floats odd_a = d[3] - kBB * d[1];
    const Floats even_b = d[4] - kAA * d[2];
    const Floats odd_b = d[3] - kAA * d[1];
    m[0] = even_a - kAA * (d[2] - kBB * d[0]);
    m[1] = even_a + kA * odd_a;
    m[2] = even_a - kA * odd_a;
    m[3] = even_b + kB * odd_b;
    m[4] = even_b - kB * odd_b;
    m[5] = d[5] - kBB * d[3] - kAA * odd_a;
  }
};

struct ToOutput {
  static constexpr int kIn = 6;
  static constexpr int kOut = 4;
  template <class Floats>
  COPPICE_SCALAR static void apply(const Floats (&m)[kIn], Floats (&y)[kOut]) {
    const Floats even_a = m[1] + m[2];
    const Floats odd_a = m[1] - m[2];
    const Floats even_b = m[3] + m[4];
    const Floats odd_b = m[3] - m[4];
    y[0] = m[0] + even_a + even_b;
    y[1] = kA * odd_a + kB * odd_b;
    y[2] = kAA * even_a + kBB * even_b;
    y[3] = m[5] + kAA * kA * odd_a + kBB * kB * odd_b;
  }
};

// The transpose of ToOutput.
struct FromSquare {
  static constexpr int kIn = 4;
  static constexpr int kOut = 6;
  template <class Floats>
  COPPICE_SCALAR static void apply(const Floats (&y)[kIn], Floats (&m)[kOut]) {
    const Floats even_a = y[0] + kAA * y[2];
    const Floats odd_a = y[1] + kAA * y[3];
    const Floats even_b = y[0] + kBB * y[2];
    const Floats odd_b = y[1] + kBB * y[3];
    m[0] = y[0];
    m[1] = even_a + kA * odd_a;
    m[2] = even_a - kA * odd_a;
    m[3] = even_b + kB * odd_b;
    m[4] = even_b - kB * odd_b;
    m[5] = y[3];
  }
};

struct FromFilter {
  static constexpr int kIn = 3;
  static constexpr int kOut = 6;
  template <class Floats>
  COPPICE_SCALAR static void apply(const Floats (&g)[kIn], Floats (&m)[kOut]) {
    const Floats even_a = kAtA * (g[0] + kAA * g[2]);
    const Floats even_b = kAtB * (g[0] + kBB * g[2]);
    m[0] = kAtZero * g[0];
    m[1] = even_a + kAtA * kA * g[1];
    m[2] = even_a - kAtA * kA * g[1];
    m[3] = even_b + kAtB * kB * g[1];
    m[4] = even_b - kAtB * kB * g[1];
    m[5] = g[2];
  }
};

// The transpose of FromFilter.
struct ToFilterGrad {
  static constexpr int kIn = 6;
  static constexpr int kOut = 3;
  template <class Floats>
  COPPICE_SCALAR static void apply(const Floats (&m)[kIn], Floats (&g)[kOut]) {
    const Floats even_a = kAtA * (m[1] + m[2]);
    const Floats even_b = kAtB * (m[3] + m[4]);
    g[0] = kAtZero * m[0] + even_a + even_b;
    g[1] = kAtA * kA * (m[1] - m[2]) + kAtB * kB * (m[3] - m[4]);
    g[2] = m[5] + kAA * even_a + kBB * even_b;
  }
};

// Transforms a square of read(row, column): down each column, and then along each row.
template <class Line, class Read, class Write>
COPPICE_SCALAR void in_both_directions(const Read& read, const Write& write) {
  using Floats = std::decay_t<decltype(read(0, 0))>;
  Floats halfway[Line::kOut][Line::kIn];
  Floats in[Line::kIn];
  Floats out[Line::kOut];
#pragma GCC unroll 6
  for (int column = 0; column < Line::kIn; ++column) {
    for (int row = 0; row < Line::kIn; ++row) in[row] = read(row, column);
    Line::apply(in, out);
    for (int row = 0; row < Line::kOut; ++row) halfway[row][column] = out[row];
  }
#pragma GCC unroll 6
  for (int row = 0; row < Line::kOut; ++row) {
    Line::apply(halfway[row], out);
    for (int column = 0; column < Line::kOut; ++column) write(row, column, out[column]);
  }
}

// The 36 points of one vector of channels. `channel` counts from the first that `transformed`
// holds.
template <class Floats>
struct Points {
  COPPICE_SCALAR Points(const Transformed& transformed, int64_t row, int64_t channel)
      : data(transformed.data + channel / kPanel * transformed.panel_stride + row * kPanel +
             channel % kPanel),
        stride(transformed.point_stride) {}

  COPPICE_SCALAR Floats operator()(int i, int j) const {
    return load<Floats>(data + (6 * i + j) * stride);
  }
  COPPICE_SCALAR void operator()(int i, int j, Floats value) const {
    store(data + (6 * i + j) * stride, value);
  }

  COPPICE_SCALAR Points below(int64_t rows) const {
    Points moved = *this;
    moved.data += rows * kPanel;
    return moved;
  }

  float* data;
  int64_t stride;
};

COPPICE_SCALAR int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }

COPPICE_SCALAR int64_t end_of(const Range& panels, int64_t channels) {
  return least(panels.end * kPanel, channels);
}

// A few squares, side by side.
struct Run {
  int64_t row;  // The first one's, among the transformed values.
  int64_t count;
  int64_t image;
  int64_t top;
  int64_t left;
};

// With more, their points would not stay in the L1 cache from one vector of a panel to the next.
constexpr int64_t kLongestRun = 8;

// Calls body.operator()<Floats>(run, channel) for each run, and each vector of its channels.
template <class Body>
COPPICE_SCALAR void for_each_run(const Images& images, const Squares& squares, const Body& body) {
  const int64_t end = end_of(squares.panels, images.channels);
  for (int64_t number = squares.numbers.begin; number < squares.numbers.end;) {
    const int64_t band = number / squares.across;
    const int64_t across = number % squares.across;
    const Run run{
        .row = number - squares.numbers.begin,
        .count = least(least(kLongestRun, squares.across - across), squares.numbers.end - number),
        .image = band / squares.down,
        .top = band % squares.down * kSquareSide,
        .left = across * kSquareSide};
    for_each_vector<Quad>(squares.panels.begin * kPanel, end, [&]<class Floats>(int64_t channel) {
      body.template operator()<Floats>(run, channel);
    });
    number += run.count;
  }
}

// One vector of channels of a run's pixels, with those around them.
template <class Floats>
using RunPixels = Floats[6][kLongestRun * kSquareSide + 2];

// Neighbouring squares share columns, so each column is transformed once, in place. It is not
// inlined, so that g++ cannot round it differently for each way of reading the pixels.
template <class Line, class Floats>
[[gnu::flatten, gnu::noinline]] void transform_run(RunPixels<Floats>& pixels, int64_t squares,
                                                   Points<Floats> points) {
  Floats in[Line::kIn];
  Floats out[Line::kOut];
  for (int64_t column = 0; column < (squares - 1) * kSquareSide + Line::kIn; ++column) {
    for (int i = 0; i < Line::kIn; ++i) in[i] = pixels[i][column];
    Line::apply(in, out);
    for (int i = 0; i < Line::kOut; ++i) pixels[i][column] = out[i];
  }
#pragma GCC unroll 1
  for (int i = 0; i < Line::kOut; ++i) {
    for (int64_t square = 0; square < squares; ++square) {
      for (int j = 0; j < Line::kIn; ++j) in[j] = pixels[i][square * kSquareSide + j];
      Line::apply(in, out);
      for (int j = 0; j < Line::kOut; ++j) points.below(square)(i, j, out[j]);
    }
  }
}

template <class Line>
COPPICE_SCALAR void from_pixels(Images images, Squares squares, Transformed to) {
  constexpr int kPadding = (Line::kIn - kSquareSide) / 2;
  with_reader(images, [&](const auto* elements, const auto& reader_for) {
    for_each_run(images, squares, [&]<class Floats>(const Run& run, int64_t channel) {
      const auto read = reader_for(channels_from<Floats>(channel));
      const int64_t left = run.left - kPadding;
      const int64_t columns = run.count * kSquareSide + 2 * kPadding;
      RunPixels<Floats> pixels;
#pragma GCC unroll 1
      for (int i = 0; i < Line::kIn; ++i) {
        const int64_t y = run.top - kPadding + i;
        const int64_t end = y < 0 || y >= images.height ? 0 : least(columns, images.width - left);
        const int64_t row = (run.image * images.height + y) * images.width + left;
        int64_t j = 0;
        if (left < 0) pixels[i][j++] = Floats{};
#pragma GCC unroll 2
        for (; j < end; ++j) pixels[i][j] = read(elements + (row + j) * images.channels + channel);
        for (; j < columns; ++j) {
          pixels[i][j] = Floats{};
          asm("");  // Or g++ would call memset for one or two.
        }
      }
      transform_run<Line, Floats>(pixels, run.count,
                                  {to, run.row, channel - squares.panels.begin * kPanel});
    });
  });
}

[[gnu::flatten]] void from_inputs(const Images& x, const Squares& squares, Transformed to) {
  from_pixels<FromInput>(x, squares, to);
}

[[gnu::flatten]] void from_squares(const Images& x, const Squares& squares, Transformed to) {
  from_pixels<FromSquare>(x, squares, to);
}

[[gnu::flatten]] void to_outputs(Transformed from, const Squares& squares, const Images& outputs) {
  const Images y = outputs;  // Or each store might change it, for all that g++ knows.
  const int64_t first = squares.panels.begin * kPanel;
  with_elements(y, [&](auto* elements) {
    for_each_run(y, squares, [&]<class Floats>(const Run& run, int64_t channel) {
      const Points<Floats> points(from, run.row, channel - first);
      Floats halfway[kSquareSide][kLongestRun][ToOutput::kIn];
      Floats in[ToOutput::kIn];
      Floats out[kSquareSide];
      const int64_t rows = least(kSquareSide, y.height - run.top);
#pragma GCC unroll 1
      for (int j = 0; j < ToOutput::kIn; ++j) {
        for (int64_t square = 0; square < run.count; ++square) {
          for (int i = 0; i < ToOutput::kIn; ++i) in[i] = points.below(square)(i, j);
          ToOutput::apply(in, out);
          for (int i = 0; i < kSquareSide; ++i) halfway[i][square][j] = out[i];
        }
      }
#pragma GCC unroll 1
      for (int64_t i = 0; i < rows; ++i) {
        const int64_t row = (run.image * y.height + run.top + i) * y.width;
        for (int64_t square = 0; square < run.count; ++square) {
          const int64_t left = run.left + square * kSquareSide;
          ToOutput::apply(halfway[i][square], out);
          // From the right. Past the edge, the last pixel takes what its own value then replaces.
          for (int j = kSquareSide - 1; j >= 0; --j)
            store(elements + (row + least(left + j, y.width - 1)) * y.channels + channel, out[j]);
        }
      }
    });
  });
}

[[gnu::flatten]] void from_filters(const Images& weight, FilterBlock block, Transformed to) {
  const int64_t pitch = weight.channels;
  with_elements(weight, [&]<class T>(const T* elements) {
    const int64_t first = block.panels.begin * kPanel;
    for (int64_t out = first; out < end_of(block.panels, weight.count); out += kLanes) {
      const T* filters[kLanes];
      for (int lane = 0; lane < kLanes; ++lane)
        filters[lane] = elements + least(out + lane, weight.count - 1) * 9 * pitch;
      for (int64_t in = block.rows.begin; in < block.rows.end; in += 4) {
        Vector taps[9][4];
        for (int tap = 0; tap < 9; ++tap) load_transposed(filters, tap * pitch + in, taps[tap]);
#pragma GCC unroll 1
        for (int next = 0; next < 4; ++next) {
          in_both_directions<FromFilter>(
              [&](int i, int j) { return taps[3 * i + j][next]; },
              Points<Vector>(to, in + next - block.rows.begin, out - first));
        }
      }
    }
  });
}

// Calls body(offset of the first tap, points) for each vector of input channels of each filter.
template <class Body>
COPPICE_SCALAR void for_each_filter(int64_t pitch, FilterBlock block, Transformed transformed,
                                    const Body& body) {
  const int64_t first = block.panels.begin * kPanel;
  for (int64_t out = block.rows.begin; out < block.rows.end; ++out) {
    for_each_vector<Quad>(first, end_of(block.panels, pitch), [&]<class Floats>(int64_t in) {
      body(out * 9 * pitch + in, Points<Floats>(transformed, out - block.rows.begin, in - first));
    });
  }
}

[[gnu::flatten]] void from_filters_for_backward(const Images& weight, FilterBlock block,
                                                Transformed to) {
  const int64_t pitch = weight.channels;
  with_elements(weight, [&]<class T>(const T* elements) {
    for_each_filter(pitch, block, to,
                    [&]<class Floats>(int64_t offset, const Points<Floats>& points) {
                      in_both_directions<FromFilter>(
                          [&](int i, int j) {
                            return load<Floats>(elements + offset + (8 - 3 * i - j) * pitch);
                          },
                          points);
                    });
  });
}

[[gnu::flatten]] void to_filter_grads(Transformed from, FilterBlock block,
                                      const Images& grad_weight) {
  const int64_t pitch = grad_weight.channels;
  auto* const elements = static_cast<float*>(grad_weight.data);
  for_each_filter(pitch, block, from,
                  [&]<class Floats>(int64_t offset, const Points<Floats>& points) {
                    in_both_directions<ToFilterGrad>(points, [&](int i, int j, Floats value) {
                      store(elements + offset + (8 - 3 * i - j) * pitch, value);
                    });
                  });
}

}  // namespace

const WinogradLoops kWinogradLoops = {
    .from_inputs = from_inputs,
    .to_outputs = to_outputs,
    .from_squares = from_squares,
    .from_filters = from_filters,
    .from_filters_for_backward = from_filters_for_backward,
    .to_filter_grads = to_filter_grads,
};

}  // namespace coppice::cpu::COPPICE_ISA
