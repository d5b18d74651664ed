#pragma once

#include <cstdint>
#include <memory>

#include "base/range.h"
#include "tensor/cpu/gemm/loops.h"
#include "tensor/cpu/kernels/context.h"
#include "tensor/cpu/kernels/conv_algorithm.h"

// Our own matrix product (GEMM), in the manner of GotoBLAS: blocks of both operands are packed into
// panels that stay in the cache, and a register kernel multiplies the panels.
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
  const PendingNorm* norm = nullptr;  // Of the stored columns.
};

// c = a x b
struct Gemm {
  // Only on AVX2. With other instruction sets, oneDNN's kernels are used.
  static bool suits(const Loops& loops);

  // Sets a block of `c` to the sum over `depth`, on this thread.
  void compute(const Loops& loops, Range rows, Range columns, float* scratch) const;
  static int64_t scratch_floats(int64_t rows, int64_t columns);

  Matrix a;
  Matrix b;
  Matrix c;
  Range depth;
  // If given, it stands for `b`: a row for each output pixel, of the inputs under the filter there.
  const ConvLayer* im2col = nullptr;
};

// The blocks of a batch of results [m, n]. k is never cut, so there are no partial sums.
class GemmTiling {
 public:
  struct Tile {
    int64_t matrix;
    Range rows;
    Range columns;
  };

  struct Limits {
    int64_t largest_side;
    int64_t enough_tiles;
  };
  // A Gemm sums each element in one order, whatever its block, so blocks may follow the threads.
  static Limits for_panels(const Context& context);
  // oneDNN's order may depend on the block.
  static constexpr Limits kForOnednn{.largest_side = 512, .enough_tiles = 4};

  GemmTiling(int64_t batch, int64_t m, int64_t n, int64_t k, Limits limits);

  int64_t tiles() const { return batch_ * down_ * across_; }
  // The first is the largest.
  Tile tile(int64_t index) const;

 private:
  int64_t batch_;
  int64_t m_;
  int64_t n_;
  int64_t height_;
  int64_t width_;
  int64_t down_;
  int64_t across_;
};

// Computes gemm_of(matrix) for each matrix of the batch, on all threads.
template <class GemmOf>
void run_gemms(Context& context, const GemmTiling& tiling, const GemmOf& gemm_of) {
  const int64_t floats =
      Gemm::scratch_floats(tiling.tile(0).rows.size(), tiling.tile(0).columns.size());
  context.for_each_with_scratch(tiling.tiles(), floats, [&](int64_t index, float* scratch) {
    const auto [matrix, rows, columns] = tiling.tile(index);
    gemm_of(matrix).compute(context.loops, rows, columns, scratch);
  });
}

// Pointwise convolutions, and by im2col the weight gradients of wide layers.
std::unique_ptr<ConvAlgorithm> make_gemm_convolution(Context& context);

}  // namespace coppice::cpu
