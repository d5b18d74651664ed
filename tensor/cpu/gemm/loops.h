#pragma once

#include <cstdint>

#include "tensor/cpu/kernels/images.h"
#include "tensor/cpu/kernels/lookahead.h"

namespace coppice::cpu {

// Matrices are multiplied in panels of this many columns: one cache line of floats.
inline constexpr int64_t kPanel = 16;
inline constexpr int64_t kHalfPanel = kPanel / 2;

// Rows of kPanel floats.
struct PanelTarget {
  float* data;
  int64_t row_stride;
  bool accumulates;  // Or else it is overwritten.
  // Whether only the first half of the columns, or of the rows, is wanted. The rest may be spoilt.
  bool is_half_as_wide = false;
  bool is_half_as_high = false;  // For multiply_transposed().
};

// A matrix of floats whose element (row, k) is at
// row * row_stride + k / kPanel * panel_stride + k % kPanel.
struct PanelRows {
  const float* data;
  int64_t row_stride;
  int64_t panel_stride;
};

// Part of a row-major matrix of fp32 or bf16.
struct StoredBlock {
  void* data;
  bool is_bf16;
  int64_t rows;
  int64_t columns;
  int64_t pitch;
  // For pack() alone. The columns are its channels, from `first_channel` on.
  const PendingNorm* norm = nullptr;
  int64_t first_channel = 0;
};

// The register kernels of matrix products. `b` is [depth, kPanel], with no gaps. Each row of `c` is
// a step of the lookahead. Structs go by reference, since a copy stalls a small product.
struct GemmLoops {
  // c [rows, kPanel] = a [rows, depth] x b.
  void (*multiply)(const PanelRows& a, const float* b, int64_t rows, int64_t depth,
                   const PanelTarget& c, Lookahead& ahead);
  // c [kPanel, kPanel] = transposed a x b, where `a` is laid out like `b`.
  void (*multiply_transposed)(const float* a, const float* b, int64_t depth, const PanelTarget& c,
                              Lookahead& ahead);

  // Copy a block, or its transpose, to [panels, rows, kPanel]. Zeros fill the last panel.
  void (*pack)(StoredBlock from, float* to, int64_t panel_stride);
  void (*pack_transposed)(StoredBlock from, float* to, int64_t panel_stride);
};

}  // namespace coppice::cpu
