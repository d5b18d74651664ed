#include "tensor/cpu/gemm/loops.h"

#include "tensor/cpu/kernels/loops.h"
#include "tensor/cpu/kernels/vector.h"

namespace coppice::cpu::COPPICE_ISA {
namespace {

// As many as leave registers for a row of `b` and an element of `a`.
template <int vectors>
constexpr int kMostRows = vectors == 4 ? 2 : 12 / vectors;

// Calls body.operator()<vectors>(), with those of a row of `c`.
template <class Body>
COPPICE_SCALAR void with_width(const PanelTarget& c, const Body& body) {
  if constexpr (kLanes <= kHalfPanel) {
    if (c.is_half_as_wide) return body.template operator()<kHalfPanel / kLanes>();
  }
  body.template operator()<kPanel / kLanes>();
}

// Some rows of the result, in registers.
template <int rows, int vectors>
struct Sums {
  // Adds the outer product of a column of `a` and a row of `b`.
  COPPICE_SCALAR void add(const float* a, int64_t row_stride, const float* b) {
    Vector across[vectors];
    for (int j = 0; j < vectors; ++j) across[j] = load(b + j * kLanes);
    for (int i = 0; i < rows; ++i) {
      for (int j = 0; j < vectors; ++j) sums[i][j] += a[i * row_stride] * across[j];
    }
  }

  COPPICE_SCALAR void write(const PanelTarget& c, int64_t first_row) {
    float* const data = c.data + first_row * c.row_stride;
    const int64_t stride = c.row_stride;
    if (c.accumulates) {
      for (int i = 0; i < rows; ++i) {
        for (int j = 0; j < vectors; ++j) sums[i][j] += load(data + i * stride + j * kLanes);
      }
    }
    for (int i = 0; i < rows; ++i) {
      for (int j = 0; j < vectors; ++j) store(data + i * stride + j * kLanes, sums[i][j]);
    }
  }

  Vector sums[rows][vectors] = {};
};

// The rows of a wide result are far apart, and seldom in the cache.
template <int rows>
COPPICE_SCALAR void prefetch(const PanelTarget& c, int64_t first_row) {
  for (int i = 0; i < rows; ++i) __builtin_prefetch(c.data + (first_row + i) * c.row_stride, 1);
}

// Calls body.operator()<count>(first) for blocks that cover the rows. The last two share their
// rows evenly, since a thin block waits on its own sums.
template <int count, class Body>
COPPICE_SCALAR void for_row_blocks(int64_t first, int64_t rows, const Body& body) {
  while (rows - first == count || rows - first >= 2 * count - 1) {
    body.template operator()<count>(first);
    first += count;
  }
  if constexpr (count > 1) for_row_blocks<count - 1>(first, rows, body);
}

[[gnu::flatten]] void multiply(const PanelRows& a, const float* b, int64_t rows, int64_t depth,
                               const PanelTarget& c, Lookahead& ahead) {
  with_width(c, [&]<int kVectors>() {
    for_row_blocks<kMostRows<kVectors>>(0, rows, [&]<int kRows>(int64_t first) {
      ahead.step(kRows);
      Sums<kRows, kVectors> sums;
      const float* panel = a.data + first * a.row_stride;
      const float* row = b;
      if (c.row_stride > kPanel) prefetch<kRows>(c, first);
      for (; row + kPanel * kPanel <= b + depth * kPanel; panel += a.panel_stride) {
#pragma GCC unroll 4
        for (int k = 0; k < kPanel; ++k, row += kPanel) sums.add(panel + k, a.row_stride, row);
      }
      for (; row < b + depth * kPanel; row += kPanel) sums.add(panel++, a.row_stride, row);
      sums.write(c, first);
    });
  });
}

[[gnu::flatten]] void multiply_transposed(const float* a, const float* b, int64_t depth,
                                          const PanelTarget& c, Lookahead& ahead) {
  with_width(c, [&]<int kVectors>() {
    const auto multiply_rows = [&]<int kRows>(int64_t first) {
      ahead.step(kRows);
      Sums<kRows, kVectors> sums;
      if (c.row_stride > kPanel) prefetch<kRows>(c, first);
#pragma GCC unroll 2
      for (int64_t k = 0; k < depth; ++k) sums.add(a + k * kPanel + first, 1, b + k * kPanel);
      sums.write(c, first);
    };
    // Each with a constant, so that the blocks are chosen at compile time.
    c.is_half_as_high ? for_row_blocks<kMostRows<kVectors>>(0, kHalfPanel, multiply_rows)
                      : for_row_blocks<kMostRows<kVectors>>(0, kPanel, multiply_rows);
  });
}

[[gnu::flatten]] void pack(StoredBlock from, float* to, int64_t panel_stride) {
  with_reader(from, [&]<class T>(const T* elements, const auto& reader_for) {
    const auto copy = [&]<class Floats>(int64_t column, float* place) {
      store(place,
            reader_for(channels_from<Floats>(from.first_channel + column))(elements + column));
    };
    for (int64_t row = 0; row < from.rows; ++row, elements += from.pitch) {
      float* line = to + row * kPanel;
      int64_t column = 0;
      for (; column + kPanel <= from.columns; column += kPanel, line += panel_stride) {
        __builtin_prefetch(elements + 4 * from.pitch + column);
        for (int j = 0; j < kPanel; j += kLanes)
          copy.template operator()<Vector>(column + j, line + j);
      }
      if (column == from.columns) continue;
      for (int j = 0; j < kPanel; j += kLanes) store(line + j, Vector{});
      for_each_vector(column, from.columns, [&]<class Floats>(int64_t rest) {
        copy.template operator()<Floats>(rest, line + rest - column);
      });
    }
  });
}

[[gnu::flatten]] void pack_transposed(StoredBlock from, float* to, int64_t panel_stride) {
  with_elements(from, [&]<class T>(const T* elements) {
    for (int64_t row = 0; row < (from.rows + kPanel - 1) / kPanel * kPanel; row += kLanes) {
      float* const lanes = to + row / kPanel * panel_stride + row % kPanel;
      int64_t column = 0;
      if (row + kLanes <= from.rows) {
        const T* rows[kLanes];
        for (int lane = 0; lane < kLanes; ++lane) rows[lane] = elements + (row + lane) * from.pitch;
        for (; column + 4 <= from.columns; column += 4) {
          for (int lane = 0; column % kPanel == 0 && lane < kLanes; ++lane)
            __builtin_prefetch(rows[lane] + kLanes * from.pitch + column);
          Vector columns[4];
          load_transposed(rows, column, columns);
          for (int i = 0; i < 4; ++i) store(lanes + (column + i) * kPanel, columns[i]);
        }
      }
      for (; column < from.columns; ++column) {
        store(lanes + column * kPanel, Vector{});
        for (int lane = 0; lane < kLanes && row + lane < from.rows; ++lane) {
          lanes[column * kPanel + lane] = elements[(row + lane) * from.pitch + column];
        }
      }
    }
  });
}

}  // namespace

const GemmLoops kGemmLoops = {
    .multiply = multiply,
    .multiply_transposed = multiply_transposed,
    .pack = pack,
    .pack_transposed = pack_transposed,
};

}  // namespace coppice::cpu::COPPICE_ISA
