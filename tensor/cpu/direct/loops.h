#pragma once

#include <cstdint>

#include "tensor/cpu/gemm/loops.h"
#include "tensor/cpu/kernels/lookahead.h"

namespace coppice::cpu {

// c [rows, columns] = a [rows, depth] x b [depth, kPanel], where `a` is never laid out as a matrix:
// its element (i, k) is a[row_offsets[i] + depth_offsets[k]].
struct IndirectProduct {
  struct Result {
    void* data;
    bool is_bf16;
    const int64_t* row_offsets;
    int64_t columns;   // At most kPanel.
    bool accumulates;  // Or else it is overwritten.
  };

  const float* a;
  const int64_t* row_offsets;
  int64_t rows;
  const int64_t* depth_offsets;
  int64_t depth;
  const float* b;
  Result c;
};

struct DirectLoops {
  // Each row is a step of the lookahead.
  void (*multiply)(const IndirectProduct& product, Lookahead& ahead);
};

}  // namespace coppice::cpu
