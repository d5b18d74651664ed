// Compiled once for each instruction set, with COPPICE_ISA naming it. Call nothing here that is
// inline but not always inlined: the linker could hand its AVX-512 copy to the whole program.

#include "tensor/cpu/loops.h"

namespace coppice::cpu::COPPICE_ISA {
namespace {

// No iteration depends on another, though an output may be the very same array as an input.
template <class Body>
COPPICE_SCALAR void vectorized(int64_t n, const Body& body) {
#pragma omp simd
  for (int64_t i = 0; i < n; ++i) body(i);
}

// Moves two tests out of a loop: calls body.operator()<first, second>().
template <class Body>
COPPICE_SCALAR void with_flags(bool first, bool second, const Body& body) {
  if (first) {
    second ? body.template operator()<true, true>() : body.template operator()<true, false>();
  } else {
    second ? body.template operator()<false, true>() : body.template operator()<false, false>();
  }
}

template <bool has_relu>
COPPICE_SCALAR float through_relu(const float* dy, const float* relu_output, int64_t i) {
  if constexpr (!has_relu) return dy[i];
  return scalar::unary_backward<kernel::UnaryOp::kRelu>(dy[i], relu_output[i], 0.0F);
}

// g++ vectorises a choice made on bytes, but not one made on bools.
template <bool has_mask>
COPPICE_SCALAR float masked(float value, const bool* mask, int64_t i) {
  return !has_mask || reinterpret_cast<const uint8_t*>(mask)[i] != 0 ? value : 0;
}

void widen(const BFloat16* x, float* y, int64_t n) {
  vectorized(n, [=](int64_t i) { y[i] = x[i]; });
}

void narrow(const float* x, BFloat16* y, int64_t n) {
  vectorized(n, [=](int64_t i) { y[i].bits = BFloat16(x[i]).bits; });
}

void unary(kernel::UnaryOp op, float alpha, const float* x, float* y, int64_t n) {
  scalar::visit_op(op, [=]<kernel::UnaryOp kOp>() {
    vectorized(n, [=](int64_t i) { y[i] = scalar::unary<kOp>(x[i], alpha); });
  });
}

void unary_backward(kernel::UnaryOp op, float alpha, const float* dy, const float* saved, float* dx,
                    int64_t n) {
  scalar::visit_op(op, [=]<kernel::UnaryOp kOp>() {
    vectorized(n, [=](int64_t i) { dx[i] = scalar::unary_backward<kOp>(dy[i], saved[i], alpha); });
  });
}

void binary(kernel::BinaryOp op, const float* a, const float* b, float* y, int64_t n) {
  scalar::visit_op(op, [=]<kernel::BinaryOp kOp>() {
    vectorized(n, [=](int64_t i) { y[i] = scalar::binary<kOp>(a[i], b[i]); });
  });
}

void accumulate(const float* x, float scale, float* sum, int64_t n) {
  vectorized(n, [=](int64_t i) { sum[i] += x[i] * scale; });
}

void accumulate_moments(const float* x, const float* pivot, float* sum, float* squares, int64_t n) {
  vectorized(n, [=](int64_t i) {
    const float difference = x[i] - pivot[i];
    sum[i] += difference;
    squares[i] += difference * difference;
  });
}

void normalize(NormCoefficients k, const float* x, const float* residual, bool relu, float* y,
               int64_t n) {
  with_flags(residual != nullptr, relu, [=]<bool kResidual, bool kRelu>() {
    vectorized(n, [=](int64_t i) {
      float value = (x[i] - k.mean[i]) * k.scale[i] + k.shift[i];
      if constexpr (kResidual) value += residual[i];
      y[i] = kRelu ? scalar::unary<kernel::UnaryOp::kRelu>(value, 0.0F) : value;
    });
  });
}

void accumulate_norm_grads(const float* mean, const float* x, const float* relu_output,
                           const float* dy, float* sum, float* products, int64_t n) {
  with_flags(relu_output != nullptr, false, [=]<bool kRelu, bool>() {
    vectorized(n, [=](int64_t i) {
      const float g = through_relu<kRelu>(dy, relu_output, i);
      sum[i] += g;
      products[i] += g * (x[i] - mean[i]);
    });
  });
}

void normalize_backward(NormCoefficients k, const float* x, const float* relu_output,
                        const float* dy, float* dx, float* dresidual, int64_t n) {
  with_flags(relu_output != nullptr, dresidual != nullptr, [=]<bool kRelu, bool kResidual>() {
    vectorized(n, [=](int64_t i) {
      const float g = through_relu<kRelu>(dy, relu_output, i);
      dx[i] = g * k.scale[i] + (x[i] - k.mean[i]) * k.slope[i] + k.shift[i];
      if constexpr (kResidual) dresidual[i] = g;
    });
  });
}

void keep_larger(const float* x, uint8_t place, float* best, uint8_t* winner, int64_t n) {
  vectorized(n, [=](int64_t i) {
    const float value = x[i];
    const float best_so_far = best[i];
    const uint8_t winner_so_far = winner[i];
    const bool wins = (value > best_so_far) | scalar::is_nan(value);
    best[i] = wins ? value : best_so_far;
    winner[i] = wins ? place : winner_so_far;
  });
}

void accumulate_winners(const float* dy, const uint8_t* winner, uint8_t place, float* sum,
                        int64_t n) {
  vectorized(n, [=](int64_t i) {
    const float grad = dy[i];
    sum[i] += winner[i] == place ? grad : 0;
  });
}

void sgd(scalar::SgdRule<float> rule, const float* grad, const bool* mask, float* weight,
         float* velocity, int64_t n) {
  with_flags(mask != nullptr, velocity != nullptr, [=]<bool kMask, bool kMomentum>() {
    vectorized(n, [=](int64_t i) {
      float new_weight = weight[i];
      float new_velocity = kMomentum ? velocity[i] : 0;
      rule.apply(new_weight, grad[i], new_velocity);
      weight[i] = masked<kMask>(new_weight, mask, i);
      if constexpr (kMomentum) velocity[i] = masked<kMask>(new_velocity, mask, i);
    });
  });
}

void adam(scalar::AdamRule<float> rule, const float* grad, const bool* mask, float* weight,
          float* mean, float* square, int64_t n) {
  with_flags(mask != nullptr, false, [=]<bool kMask, bool>() {
    vectorized(n, [=](int64_t i) {
      float new_weight = weight[i];
      float new_mean = mean[i];
      float new_square = square[i];
      rule.apply(new_weight, grad[i], new_mean, new_square);
      weight[i] = masked<kMask>(new_weight, mask, i);
      mean[i] = masked<kMask>(new_mean, mask, i);
      square[i] = masked<kMask>(new_square, mask, i);
    });
  });
}

constexpr Loops kLoops = {
    .rows = &kRowLoops,
    .widen = widen,
    .narrow = narrow,
    .unary = unary,
    .unary_backward = unary_backward,
    .binary = binary,
    .accumulate = accumulate,
    .accumulate_moments = accumulate_moments,
    .normalize = normalize,
    .accumulate_norm_grads = accumulate_norm_grads,
    .normalize_backward = normalize_backward,
    .keep_larger = keep_larger,
    .accumulate_winners = accumulate_winners,
    .sgd = sgd,
    .adam = adam,
};

}  // namespace

const Loops& loops() { return kLoops; }

}  // namespace coppice::cpu::COPPICE_ISA
