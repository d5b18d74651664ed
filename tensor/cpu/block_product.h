#pragma once

#include <cstdint>

#include "base/range.h"
#include "tensor/cpu/conv_layer.h"
#include "tensor/cpu/loops.h"

namespace coppice::cpu {

// A row-major matrix of fp32 or bf16, or its transpose.
struct Matrix {
  StoredBlock stored(Range rows, Range columns) const;
  // Sets a block, if the matrix is not transposed.
  void write(const Loops& loops, Range rows, Range columns, const float* values,
             int64_t values_pitch) const;

  void* data;
  bool is_bf16;
  int64_t pitch;
  bool is_transposed = false;
};

// c = a x b, by our own panel loops.
struct Product {
  // With wider registers, or narrower, oneDNN's kernels are used.
  static bool suits(const Loops& loops);

  // Sets a block of `c` to the sum over `depth`, on this thread.
  void compute(const Loops& loops, Range rows, Range columns, Range depth, float* scratch) const;
  int64_t scratch_floats(int64_t rows, int64_t columns) const;

  Matrix a;
  Matrix b;
  Matrix c;
  // If given, it stands for `b`: a row for each output pixel, of the inputs under the filter there.
  const ConvLayer* unfolded = nullptr;
};

}  // namespace coppice::cpu
