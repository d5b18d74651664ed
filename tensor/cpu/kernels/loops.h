#pragma once

#include <cstdint>

#include "tensor/backend/scalar_math.h"
#include "tensor/backend/update_rules.h"
#include "tensor/cpu/kernels/images.h"
#include "tensor/types/dtype.h"

namespace coppice::cpu {

struct DepthwiseLoops;
struct DirectLoops;
struct GemmLoops;
struct SparseLoops;
struct WinogradLoops;

struct RowMoments {
  float mean;
  float inverse_deviation;
};

// A stretch of a kernel::NormalizeBackwardSums. What that leaves out is null.
struct NormGradRun {
  const float* x;
  const float* output;
  const float* dy;
  const float* other_dy;
  float* g;
  int64_t n;
};

// A stretch of a kernel::ParameterUpdate. What that leaves out is null.
struct UpdateRun {
  float* weight;
  const float* grad;
  float* first_moment;
  float* second_moment;
  const bool* mask;
  int64_t n;
};

// Adjacent output pixels of a pooling layer, whose inputs lie `input_stride` floats apart.
struct PooledPixels {
  int64_t count;
  int64_t channels;
  int64_t input_stride;
};

// The innermost loops, each over `n` adjacent floats. They are all that is compiled once for each
// instruction set. Pointers marked optional may be null.
struct Loops {
  int lanes;  // The floats in a vector.
  const GemmLoops* gemm;
  const WinogradLoops* winograd;
  const SparseLoops* sparse;
  const DepthwiseLoops* depthwise;
  const DirectLoops* direct;

  void (*widen)(const BFloat16* x, float* y, int64_t n);
  void (*narrow)(const float* x, BFloat16* y, int64_t n);

  void (*unary)(kernel::UnaryOp op, float alpha, const float* x, float* y, int64_t n);
  void (*unary_backward)(kernel::UnaryOp op, float alpha, const float* dy, const float* saved,
                         float* dx, int64_t n);
  void (*binary)(kernel::BinaryOp op, const float* a, const float* b, float* y, int64_t n);
  // sum += x * scale
  void (*accumulate)(const float* x, float scale, float* sum, int64_t n);

  // With d = x - pivot: sum += d, and squares += d * d.
  void (*accumulate_moments)(const float* x, const float* pivot, float* sum, float* squares,
                             int64_t n);
  // These three have a coefficient for each element.
  void (*normalize)(NormCoefficients k, const float* x, const float* optional_residual,
                    kernel::Activation activation, float* y, int64_t n);
  // sum += g, and products += g * (x - mean). With an activation or `other_dy`, it writes g.
  void (*accumulate_norm_grads)(NormCoefficients k, kernel::Activation activation, NormGradRun run,
                                float* sum, float* products);
  void (*normalize_backward)(NormCoefficients k, const float* x, const float* g, float* dx,
                             int64_t n);

  // Copies `n` elements as floats. Under a norm they are whole pixels.
  void (*read_pixels)(const Images& from, int64_t offset, float* to, int64_t n);

  // Where x beats best, takes it and notes `place`.
  void (*keep_larger)(const float* x, uint8_t place, float* best, uint8_t* winner,
                      PooledPixels pixels);
  // sum += dy where winner == place.
  void (*accumulate_winners)(const float* dy, const uint8_t* winner, uint8_t place, float* sum,
                             PooledPixels pixels);

  void (*sgd)(scalar::SgdRule<float> rule, UpdateRun run);
  void (*adam)(scalar::AdamRule<float> rule, UpdateRun run);
  void (*adadelta)(scalar::AdadeltaRule<float> rule, UpdateRun run);
  void (*rmsprop)(scalar::RmspropRule<float> rule, UpdateRun run);
  void (*blend)(scalar::BlendRule<float> rule, UpdateRun run);
  double (*sum_squares)(const float* x, const bool* optional_mask, int64_t n);

  // These sum over one whole row, with n > 0. An output may be the same array as an input.
  void (*softmax)(const float* x, float* y, int64_t n);
  void (*softmax_backward)(const float* dy, const float* y, float* dx, int64_t n);

  RowMoments (*layer_norm)(float epsilon, const float* weight, const float* bias, const float* x,
                           float* y, int64_t n);
  // Adds this row's terms to `dweight` and `dbias`.
  void (*layer_norm_backward)(RowMoments moments, const float* weight, const float* x,
                              const float* dy, float* dx, float* dweight, float* dbias, int64_t n);
};

#ifdef COPPICE_ISA
namespace COPPICE_ISA {
extern const DepthwiseLoops kDepthwiseLoops;
extern const DirectLoops kDirectLoops;
extern const GemmLoops kGemmLoops;
extern const SparseLoops kSparseLoops;
extern const WinogradLoops kWinogradLoops;
}  // namespace COPPICE_ISA
#endif

namespace sse2 {
const Loops& loops();
}
namespace avx2 {
const Loops& loops();
}
namespace avx512 {
const Loops& loops();
}

}  // namespace coppice::cpu
