#include "tensor/cpu/gemm/gemm.h"

#include <algorithm>
#include <cstring>

#include "tensor/cpu/kernels/context.h"

namespace coppice::cpu {
namespace {

// A panel of `b` this deep stays in the L1 cache, while so many rows of `a` pass it from the L2.
// A transposed `a` takes room in the L1 too, and so gets half the depth.
constexpr int64_t kDepth = 384;
constexpr int64_t kRows = 96;
constexpr int64_t kIm2colRows = 8;

int64_t padded(int64_t size) { return divide_up(size, kPanel) * kPanel; }
// An odd number of lines, so that a row's panels do not compete for a set of the cache.
int64_t panel_stride(int64_t rows) { return (rows | 1) * kPanel; }
int64_t packed_floats(int64_t rows, int64_t columns) {
  return divide_up(columns, kPanel) * panel_stride(rows);
}

// Calls body(part) for nearly equal parts of whole panels, none longer than `most`.
template <class Body>
void for_each_part(Range whole, int64_t most, const Body& body) {
  const int64_t step = padded(divide_up(whole.size(), divide_up(whole.size(), most)));
  for (int64_t first = whole.begin; first < whole.end; first += step)
    body(Range{first, std::min(whole.end, first + step)});
}

// Copies some columns of one output pixel's row, in the input's own dtype.
void im2col_row(const ConvLayer& layer, int64_t pixel, Range columns, std::byte* to) {
  const Images& x = layer.input;
  const int64_t size = x.is_bf16 ? 2 : 4;
  const int64_t run = layer.weight.width * x.channels;  // One row of the filter.
  const int64_t image = pixel / layer.output.width / layer.output.height;
  const int64_t top = pixel / layer.output.width % layer.output.height * layer.geometry.stride[0] -
                      layer.geometry.padding[0];
  const int64_t left =
      (pixel % layer.output.width * layer.geometry.stride[1] - layer.geometry.padding[1]) *
      x.channels;
  const int64_t row_length = x.width * x.channels;
  if (top < 0 || top + layer.weight.height > x.height || left < 0 || left + run > row_length)
    std::memset(to, 0, columns.size() * size);
  for (int64_t row = std::max(columns.begin / run, -top);
       row * run < columns.end && top + row < x.height; ++row) {
    const int64_t begin = std::max({int64_t{0}, -left, columns.begin - row * run});
    const int64_t end = std::min({run, row_length - left, columns.end - row * run});
    if (begin >= end) continue;
    const int64_t offset = (image * x.height + top + row) * row_length + left + begin;
    std::memcpy(to + (row * run + begin - columns.begin) * size,
                static_cast<const std::byte*>(x.data) + offset * size, (end - begin) * size);
  }
}

void pack_im2col(const GemmLoops& loops, const ConvLayer& layer, Range pixels, Range columns,
                 float* staged, float* to) {
  const bool is_bf16 = layer.input.is_bf16;
  const int64_t pitch = padded(columns.size());
  for (int64_t first = 0; first < pixels.size(); first += kIm2colRows) {
    const int64_t rows = std::min(kIm2colRows, pixels.size() - first);
    for (int64_t row = 0; row < rows; ++row) {
      im2col_row(layer, pixels.begin + first + row, columns,
                 reinterpret_cast<std::byte*>(staged + row * pitch));
    }
    loops.pack({staged, is_bf16, rows, columns.size(), is_bf16 ? 2 * pitch : pitch},
               to + first * kPanel, panel_stride(pixels.size()));
  }
}

// Multiplies a block of `a` by all the packed panels of `b`.
void multiply_rows(const GemmLoops& loops, const Matrix& a, Range rows, Range depth,
                   float* packed_a, const float* packed_b, int64_t columns, PanelTarget c) {
  const StoredBlock block = a.stored(rows, depth);
  const int64_t stride = panel_stride(block.rows);
  loops.pack(block, packed_a, stride);
  Lookahead nothing;  // Fetching the next block here gains nothing: memory sets the pace.
  for (int64_t column = 0; column < columns; column += kPanel) {
    const float* b = packed_b + column / kPanel * panel_stride(depth.size());
    const auto from_row = [&](int64_t row) {
      return PanelTarget{c.data + row * c.row_stride + column, c.row_stride, c.accumulates};
    };
    if (!a.is_transposed) {
      loops.multiply({packed_a, kPanel, stride}, b, rows.size(), depth.size(), from_row(0),
                     nothing);
      continue;
    }
    for (int64_t row = 0; row < rows.size(); row += kPanel) {
      loops.multiply_transposed(packed_a + row / kPanel * stride, b, depth.size(), from_row(row),
                                nothing);
    }
  }
}

}  // namespace

StoredBlock Matrix::stored(Range rows, Range columns) const {
  if (is_transposed) std::swap(rows, columns);
  return {static_cast<std::byte*>(data) + (rows.begin * pitch + columns.begin) * (is_bf16 ? 2 : 4),
          is_bf16,
          rows.size(),
          columns.size(),
          pitch,
          norm,
          columns.begin};
}

void Matrix::write(const Loops& loops, Range rows, Range columns, const float* values,
                   int64_t values_pitch) const {
  for (int64_t row = rows.begin; row < rows.end; ++row, values += values_pitch) {
    void* const to = stored({row, rows.end}, columns).data;
    if (is_bf16) {
      loops.narrow(values, static_cast<BFloat16*>(to), columns.size());
    } else {
      std::copy_n(values, columns.size(), static_cast<float*>(to));
    }
  }
}

bool Gemm::suits(const Loops& loops) { return &loops == &avx2::loops(); }

int64_t Gemm::scratch_floats(int64_t rows, int64_t columns) {
  return packed_floats(kRows, kDepth) + packed_floats(kDepth, columns) +
         (kIm2colRows + padded(rows)) * padded(columns);
}

void Gemm::compute(const Loops& loops, Range rows, Range columns, float* scratch) const {
  const GemmLoops& panels = *loops.gemm;
  const int64_t width = padded(columns.size());
  float* const packed_a = scratch;
  float* const packed_b = packed_a + packed_floats(kRows, kDepth);
  float* const staged_b = packed_b + packed_floats(kDepth, columns.size());
  // The loops write whole panels of floats.
  const bool is_staged =
      c.is_bf16 || width != columns.size() || (a.is_transposed && rows.size() % kPanel != 0);
  float* const sums = is_staged ? staged_b + kIm2colRows * width
                                : static_cast<float*>(c.stored(rows, columns).data);
  const int64_t pitch = is_staged ? width : c.pitch;

  for_each_part(depth, a.is_transposed ? kDepth / 2 : kDepth, [&](Range layer) {
    if (im2col != nullptr) {
      pack_im2col(panels, *im2col, layer, columns, staged_b, packed_b);
    } else {
      (b.is_transposed ? panels.pack_transposed : panels.pack)(b.stored(layer, columns), packed_b,
                                                               panel_stride(layer.size()));
    }
    for_each_part(rows, kRows, [&](Range band) {
      multiply_rows(panels, a, band, layer, packed_a, packed_b, columns.size(),
                    {sums + (band.begin - rows.begin) * pitch, pitch, layer.begin > depth.begin});
    });
  });
  if (is_staged) c.write(loops, rows, columns, sums, pitch);
}

// Large blocks repack their operands less often; small ones spread over more threads.
GemmTiling::GemmTiling(int64_t batch, int64_t m, int64_t n, int64_t k, Limits limits)
    : batch_(batch), m_(m), n_(n), height_(m), width_(n) {
  constexpr int64_t kSmallestSide = 64;
  constexpr int64_t kLeastMultiplications = int64_t{1} << 21;
  while (true) {
    down_ = divide_up(m, height_);
    across_ = divide_up(n, width_);
    int64_t& side = height_ > width_ ? height_ : width_;
    const bool wants_threads = tiles() < limits.enough_tiles && side >= 2 * kSmallestSide &&
                               height_ * width_ * k >= 2 * kLeastMultiplications;
    if (side <= limits.largest_side && !wants_threads) return;
    side = divide_up(side, 2 * kPanel) * kPanel;
  }
}

GemmTiling::Limits GemmTiling::for_panels(const Context& context) {
  return {.largest_side = 1024, .enough_tiles = 2 * std::ssize(context.worker_scratch)};
}

GemmTiling::Tile GemmTiling::tile(int64_t index) const {
  const int64_t row = index / across_ % down_ * height_;
  const int64_t column = index % across_ * width_;
  return {index / across_ / down_,
          {row, std::min(m_, row + height_)},
          {column, std::min(n_, column + width_)}};
}

}  // namespace coppice::cpu
