// Compiled once for each instruction set, under the rules at the top of loops.cc.

#include "tensor/cpu/row_loops.h"

#include "tensor/backend/bell_curve.h"

namespace coppice::cpu::COPPICE_ISA {
namespace {

constexpr int kLanes = 16;

// Element i goes to lane i % kLanes, so the order does not depend on where the row lies in memory.
template <class Term, class Combine>
COPPICE_SCALAR float fold(int64_t n, float start, const Term& term, const Combine& combine) {
  float lanes[kLanes];
  for (float& lane : lanes) lane = start;
  int64_t done = 0;
  for (; done + kLanes <= n; done += kLanes) {
#pragma omp simd
    for (int i = 0; i < kLanes; ++i) lanes[i] = combine(lanes[i], term(done + i));
  }
#pragma GCC unroll 4
  for (int width = kLanes / 2; width > 0; width /= 2) {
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

}  // namespace

const RowLoops kRowLoops = {
    .softmax = softmax,
    .softmax_backward = softmax_backward,
    .layer_norm = layer_norm,
    .layer_norm_backward = layer_norm_backward,
};

}  // namespace coppice::cpu::COPPICE_ISA
