// Compiled once for each instruction set, with COPPICE_ISA naming it. Call nothing here that is
// inline but not always inlined: the linker could hand its AVX-512 copy to the whole program.

#include "tensor/cpu/kernels/loops.h"

#include "tensor/cpu/kernels/vector.h"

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

using kernel::Activation;

template <class Body>
COPPICE_SCALAR void with_activation(Activation activation, const Body& body) {
  switch (activation) {
    case Activation::kNone: return body.template operator()<Activation::kNone>();
    case Activation::kRelu: return body.template operator()<Activation::kRelu>();
    case Activation::kRelu6: return body.template operator()<Activation::kRelu6>();
    case Activation::kHardswish: return body.template operator()<Activation::kHardswish>();
  }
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

[[gnu::flatten]] void normalize(NormCoefficients k, const float* x, const float* residual,
                                Activation activation, float* y, int64_t n) {
  with_activation(activation, [=]<Activation kActivation>() {
    with_flags(residual != nullptr, false, [=]<bool kResidual, bool>() {
      vectorized(n, [=](int64_t i) {
        float value = (x[i] - k.mean[i]) * k.scale[i] + k.shift[i];
        if constexpr (kResidual) value += residual[i];
        y[i] = scalar::activate(kActivation, value);
      });
    });
  });
}

[[gnu::flatten]] void accumulate_norm_grads(NormCoefficients k, Activation activation,
                                            NormGradRun run, float* sum, float* products) {
  with_activation(activation, [=]<Activation kActivation>() {
    with_flags(run.output != nullptr, run.other_dy != nullptr, [=]<bool kOutput, bool kOther>() {
      vectorized(run.n, [=](int64_t i) {
        const float centred = run.x[i] - k.mean[i];
        float g = kOther ? run.dy[i] + run.other_dy[i] : run.dy[i];
        if constexpr (kActivation != Activation::kNone) {
          const float at = kOutput ? run.output[i] : centred * k.scale[i] + k.shift[i];
          g = scalar::activate_backward(kActivation, g, at);
        }
        if constexpr (kActivation != Activation::kNone || kOther) run.g[i] = g;
        sum[i] += g;
        products[i] += g * centred;
      });
    });
  });
}

void normalize_backward(NormCoefficients k, const float* x, const float* g, float* dx, int64_t n) {
  vectorized(n, [=](int64_t i) {
    const float through_statistics = (x[i] - k.mean[i]) * k.slope[i] + k.shift[i];
    dx[i] = g[i] * k.scale[i] + through_statistics;
  });
}

[[gnu::flatten]] void read_pixels(const Images& from, int64_t offset, float* to, int64_t n) {
  if (from.norm == nullptr) {
    return with_elements(
        from, [=](const auto* x) { vectorized(n, [=](int64_t i) { to[i] = x[offset + i]; }); });
  }
  with_reader(from, [=, channels = from.channels](const auto* x, const auto& reader_for) {
    for (int64_t pixel = 0; pixel < n; pixel += channels) {
      for_each_vector(0, channels, [&]<class Floats>(int64_t c) {
        store(to + pixel + c, reader_for(channels_from<Floats>(c))(x + offset + pixel + c));
      });
    }
  });
}

// Calls body(input, output) with the offsets of each channel of each pixel.
template <class Body>
COPPICE_SCALAR void for_each_pooled(PooledPixels pixels, const Body& body) {
  for (int64_t pixel = 0; pixel < pixels.count; ++pixel) {
    vectorized(pixels.channels, [=](int64_t i) {
      body(pixel * pixels.input_stride + i, pixel * pixels.channels + i);
    });
  }
}

void keep_larger(const float* x, uint8_t place, float* best, uint8_t* winner, PooledPixels pixels) {
  for_each_pooled(pixels, [=](int64_t in, int64_t out) {
    const float value = x[in];
    const float best_so_far = best[out];
    const uint8_t winner_so_far = winner[out];
    const bool wins = (value > best_so_far) | scalar::is_nan(value);
    best[out] = wins ? value : best_so_far;
    winner[out] = wins ? place : winner_so_far;
  });
}

void accumulate_winners(const float* dy, const uint8_t* winner, uint8_t place, float* sum,
                        PooledPixels pixels) {
  for_each_pooled(pixels, [=](int64_t in, int64_t out) {
    const float grad = dy[out];
    sum[in] += winner[out] == place ? grad : 0;
  });
}

template <bool has_mask, bool has_grad, int moments, class Rule>
COPPICE_SCALAR void apply_rule(Rule rule, UpdateRun run) {
  vectorized(run.n, [=](int64_t i) {
    float weight = run.weight[i];
    float first = moments > 0 ? run.first_moment[i] : 0;
    float second = moments > 1 ? run.second_moment[i] : 0;
    rule.apply(weight, has_grad ? run.grad[i] : 0, first, second);
    run.weight[i] = masked<has_mask>(weight, run.mask, i);
    if constexpr (moments > 0) run.first_moment[i] = masked<has_mask>(first, run.mask, i);
    if constexpr (moments > 1) run.second_moment[i] = masked<has_mask>(second, run.mask, i);
  });
}

void sgd(scalar::SgdRule<float> rule, UpdateRun run) {
  with_flags(run.mask != nullptr, run.first_moment != nullptr, [=]<bool kMask, bool kMomentum>() {
    apply_rule<kMask, true, kMomentum ? 1 : 0>(rule, run);
  });
}

template <class Rule>
void with_two_moments(Rule rule, UpdateRun run) {
  with_flags(run.mask != nullptr, false,
             [=]<bool kMask, bool>() { apply_rule<kMask, true, 2>(rule, run); });
}

void rmsprop(scalar::RmspropRule<float> rule, UpdateRun run) {
  with_flags(run.mask != nullptr, run.second_moment != nullptr, [=]<bool kMask, bool kMomentum>() {
    apply_rule<kMask, true, kMomentum ? 2 : 1>(rule, run);
  });
}

void blend(scalar::BlendRule<float> rule, UpdateRun run) {
  with_flags(run.mask != nullptr, run.grad != nullptr,
             [=]<bool kMask, bool kGrad>() { apply_rule<kMask, kGrad, 0>(rule, run); });
}

// The lanes are as many for every instruction set, and so is the order of the sum.
double sum_squares(const float* x, const bool* mask, int64_t n) {
  constexpr int64_t kSumLanes = 64;
  double lanes[kSumLanes] = {};
  double* sums = lanes;
  with_flags(mask != nullptr, false, [=]<bool kMask, bool>() {
    for (int64_t start = 0; start < n; start += kSumLanes) {
      vectorized(n - start < kSumLanes ? n - start : kSumLanes, [=](int64_t i) {
        const double value = masked<kMask>(x[start + i], mask, start + i);
        sums[i] += value * value;
      });
    }
  });
  double total = 0;
  for (const double sum : lanes) total += sum;
  return total;
}

constexpr int kRowLanes = 16;

// Element i goes to lane i % kRowLanes, so the order does not depend on where the row lies in
// memory.
template <class Term, class Combine>
COPPICE_SCALAR float fold(int64_t n, float start, const Term& term, const Combine& combine) {
  float lanes[kRowLanes];
  for (float& lane : lanes) lane = start;
  int64_t done = 0;
  for (; done + kRowLanes <= n; done += kRowLanes) {
#pragma omp simd
    for (int i = 0; i < kRowLanes; ++i) lanes[i] = combine(lanes[i], term(done + i));
  }
#pragma GCC unroll 4
  for (int width = kRowLanes / 2; width > 0; width /= 2) {
    for (int i = 0; i < width; ++i) lanes[i] = combine(lanes[i], lanes[i + width]);
  }
  float result = lanes[0];
  for (; done < n; ++done) result = combine(result, term(done));
  return result;
}

template <class Term>
COPPICE_SCALAR float sum_of(int64_t n, const Term& term) {
  return fold(n, 0, term, [](float a, float b) { return a + b; });
}

void softmax(const float* x, float* y, int64_t n) {
  const float largest = fold(
      n, -INFINITY, [=](int64_t i) { return x[i]; },
      [](float a, float b) { return a > b ? a : b; });
#pragma omp simd
  for (int64_t i = 0; i < n; ++i) y[i] = scalar::exp_of_negative(x[i] - largest);
  const float scale = 1 / sum_of(n, [=](int64_t i) { return y[i]; });
#pragma omp simd
  for (int64_t i = 0; i < n; ++i) y[i] *= scale;
}

void softmax_backward(const float* dy, const float* y, float* dx, int64_t n) {
  const float sum = sum_of(n, [=](int64_t i) { return dy[i] * y[i]; });
#pragma omp simd
  for (int64_t i = 0; i < n; ++i) dx[i] = y[i] * (dy[i] - sum);
}

RowMoments layer_norm(float epsilon, const float* weight, const float* bias, const float* x,
                      float* y, int64_t n) {
  const auto count = static_cast<float>(n);
  const float mean = sum_of(n, [=](int64_t i) { return x[i]; }) / count;
  const float squares = sum_of(n, [=](int64_t i) { return (x[i] - mean) * (x[i] - mean); });
  const float inverse_deviation = 1 / sqrtf(squares / count + epsilon);
#pragma omp simd
  for (int64_t i = 0; i < n; ++i) y[i] = (x[i] - mean) * inverse_deviation * weight[i] + bias[i];
  return {mean, inverse_deviation};
}

void layer_norm_backward(RowMoments moments, const float* weight, const float* x, const float* dy,
                         float* dx, float* dweight, float* dbias, int64_t n) {
  const auto count = static_cast<float>(n);
  const auto x_hat = [=](int64_t i) { return (x[i] - moments.mean) * moments.inverse_deviation; };
  const float shift = sum_of(n, [=](int64_t i) { return dy[i] * weight[i]; }) / count;
  const float slope = sum_of(n, [=](int64_t i) { return dy[i] * weight[i] * x_hat(i); }) / count;
#pragma omp simd
  for (int64_t i = 0; i < n; ++i) {
    const float grad = dy[i];
    const float normalized = x_hat(i);
    dweight[i] += grad * normalized;
    dbias[i] += grad;
    dx[i] = moments.inverse_deviation * (grad * weight[i] - shift - normalized * slope);
  }
}

constexpr Loops kLoops = {
    .lanes = kLanes,
    .gemm = &kGemmLoops,
    .winograd = &kWinogradLoops,
    .sparse = &kSparseLoops,
    .depthwise = &kDepthwiseLoops,
    .direct = &kDirectLoops,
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
    .read_pixels = read_pixels,
    .keep_larger = keep_larger,
    .accumulate_winners = accumulate_winners,
    .sgd = sgd,
    .adam = with_two_moments<scalar::AdamRule<float>>,
    .adadelta = with_two_moments<scalar::AdadeltaRule<float>>,
    .rmsprop = rmsprop,
    .blend = blend,
    .sum_squares = sum_squares,
    .softmax = softmax,
    .softmax_backward = softmax_backward,
    .layer_norm = layer_norm,
    .layer_norm_backward = layer_norm_backward,
};

}  // namespace

const Loops& loops() { return kLoops; }

}  // namespace coppice::cpu::COPPICE_ISA
