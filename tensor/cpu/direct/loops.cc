#include "tensor/cpu/direct/loops.h"

#include "tensor/cpu/kernels/loops.h"
#include "tensor/cpu/kernels/vector.h"

namespace coppice::cpu::COPPICE_ISA {
namespace {

// As many as leave registers for a row of `b`, and for a pointer to each row of `a`.
template <int vectors>
constexpr int kMostRows = vectors == 4   ? 2
                          : vectors == 2 ? 6
                                         : 8;

// For bf16, and for part of a vector. Inlined, it makes g++ keep the sums in memory throughout.
[[gnu::noinline]] void write_slowly(IndirectProduct::Result c, int64_t first, int rows,
                                    const float* sums) {
  with_elements(c, [&]<class T>(T* data) {
    for (int i = 0; i < rows; ++i, sums += kPanel) {
      T* const row = data + c.row_offsets[first + i];
      int64_t j = 0;
      for (; j + kLanes <= c.columns; j += kLanes)
        store(row + j, c.accumulates ? load(sums + j) + load(row + j) : load(sums + j));
      for (; j < c.columns; ++j) row[j] = T(c.accumulates ? sums[j] + row[j] : sums[j]);
    }
  });
}

template <int rows, int vectors>
COPPICE_SCALAR void write(const IndirectProduct::Result& c, int64_t first,
                          const Vector (&sums)[rows][vectors]) {
  const bool is_in_place = !c.is_bf16 && c.columns == vectors * kLanes;
  const bool adds = is_in_place && c.accumulates;
  float staged[rows * kPanel];
#pragma GCC unroll 8
  for (int i = 0; i < rows; ++i) {
    float* const row =
        is_in_place ? static_cast<float*>(c.data) + c.row_offsets[first + i] : staged + i * kPanel;
#pragma GCC unroll 4
    for (int j = 0; j < vectors; ++j)
      store(row + j * kLanes, adds ? sums[i][j] + load(row + j * kLanes) : sums[i][j]);
  }
  if (!is_in_place) write_slowly(c, first, rows, staged);
}

template <int rows, int vectors>
COPPICE_SCALAR void multiply_rows(const IndirectProduct& product, int64_t first) {
  const float* a[rows];
  for (int i = 0; i < rows; ++i) {
    a[i] = product.a + product.row_offsets[first + i];
    asm("" : "+r"(a[i]));  // Or g++ would add the offsets afresh for each product.
    __builtin_prefetch(static_cast<char*>(product.c.data) +
                       product.c.row_offsets[first + i] * (product.c.is_bf16 ? 2 : 4));
  }
  Vector sums[rows][vectors] = {};
#pragma GCC unroll 2
  for (int64_t k = 0; k < product.depth; ++k) {
    const int64_t offset = product.depth_offsets[k];
    Vector across[vectors];
    for (int j = 0; j < vectors; ++j) across[j] = load(product.b + k * kPanel + j * kLanes);
#pragma GCC unroll 8
    for (int i = 0; i < rows; ++i) {
#pragma GCC unroll 4
      for (int j = 0; j < vectors; ++j) sums[i][j] += a[i][offset] * across[j];
    }
  }
  write(product.c, first, sums);
}

// The last blocks share their rows evenly, since a thin block waits on its own sums.
template <int rows, int vectors>
COPPICE_SCALAR void multiply_from(const IndirectProduct& product, int64_t first, Lookahead& ahead) {
  for (; product.rows - first == rows || product.rows - first >= 2 * rows - 1; first += rows) {
    ahead.step(rows);
    multiply_rows<rows, vectors>(product, first);
  }
  if constexpr (rows > 1) multiply_from<rows - 1, vectors>(product, first, ahead);
}

template <int vectors>
[[gnu::flatten]] void multiply_with_width(IndirectProduct product, Lookahead& ahead) {
  multiply_from<kMostRows<vectors>, vectors>(product, 0, ahead);
}

void multiply(const IndirectProduct& product, Lookahead& ahead) {
  if constexpr (kLanes <= kHalfPanel) {
    if (product.c.columns <= kHalfPanel)
      return multiply_with_width<kHalfPanel / kLanes>(product, ahead);
  }
  multiply_with_width<kPanel / kLanes>(product, ahead);
}

}  // namespace

const DirectLoops kDirectLoops = {.multiply = multiply};

}  // namespace coppice::cpu::COPPICE_ISA
