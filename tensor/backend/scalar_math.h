#pragma once

#include <math.h>

#include <cstdint>
#include <cstring>

#include "tensor/backend/elementwise.h"
#include "tensor/backend/indexing.h"
#include "tensor/backend/normalization.h"
#include "tensor/types/random.h"
#include "tensor/types/scalar_function.h"

// The maths of one element, written once for the CPU and the GPU. T is float, double or int64_t.
namespace coppice::scalar {

// What GELU, SiLU and softmax are made of. The fp32 versions call nothing, so loops over them
// vectorise.

// exp(x) for x <= 0, to about an ulp. It is 0 where the result would be subnormal.
COPPICE_SCALAR float exp_of_negative(float x) {
  constexpr float kRounder = 0x1.8p23F;  // Adding it leaves the nearest integer in the low bits.
  const float rounded = x * 1.44269504F + kRounder;
  const float n = rounded - kRounder;
  // x = n ln 2 + r. The first part of ln 2 is short enough for its product to be exact.
  const float r = x - n * 0.693359375F + n * 2.12194440e-4F;
  const float high = 1.0F / 24 + r * (1.0F / 120 + r * (1.0F / 720 + r * (1.0F / 5040)));
  const float exp_r = 1 + r * (1 + r * (0.5F + r * (1.0F / 6 + r * high)));
  uint32_t bits = 0;
  memcpy(&bits, &rounded, sizeof bits);
  bits = (bits + 127) << 23;
  float two_to_n = 0;
  memcpy(&two_to_n, &bits, sizeof bits);
  return x < -87.3366F ? 0 : exp_r * two_to_n;
}

COPPICE_SCALAR double exp_of_negative(double x) { return exp(x); }

// The standard normal distribution at one point.
template <class T>
struct StandardNormal {
  T density;
  T cumulative;
};

inline constexpr double kInverseRootOfTwoPi = 0.39894228040143267794;

COPPICE_SCALAR StandardNormal<double> standard_normal(double x) {
  return {kInverseRootOfTwoPi * exp(-x * x / 2), erfc(-x * 0.70710678118654752440) / 2};
}

// The tail beyond |x| is exp(-x^2 / 2) times a smooth function of t. The polynomial is a minimax
// fit of that function for |x| <= 13, with a relative error of 2e-7.
COPPICE_SCALAR StandardNormal<float> standard_normal(float x) {
  const float height = exp_of_negative(-0.5F * x * x);
  const float t = 1 / (1 + 0.3125F * fabsf(x));
  const float high = -0.00263841429F + t * (0.138415193F + t * (-0.134729296F + t * 0.0350819132F));
  const float low =
      0.124666341F + t * (0.124845648F + t * (0.110011407F + t * (0.104347306F + t * high)));
  const float tail = height * t * low;
  return {static_cast<float>(kInverseRootOfTwoPi) * height, x < 0 ? tail : 1 - tail};
}

// The C library's functions, not std::'s inline overloads: see COPPICE_SCALAR.
COPPICE_SCALAR float exp_of(float x) { return expf(x); }
COPPICE_SCALAR double exp_of(double x) { return exp(x); }
COPPICE_SCALAR float log_of(float x) { return logf(x); }
COPPICE_SCALAR double log_of(double x) { return log(x); }
COPPICE_SCALAR float log1p_of(float x) { return log1pf(x); }
COPPICE_SCALAR double log1p_of(double x) { return log1p(x); }
COPPICE_SCALAR float sqrt_of(float x) { return sqrtf(x); }
COPPICE_SCALAR double sqrt_of(double x) { return sqrt(x); }
COPPICE_SCALAR float tanh_of(float x) { return tanhf(x); }
COPPICE_SCALAR double tanh_of(double x) { return tanh(x); }
COPPICE_SCALAR float pow_of(float x, float y) { return powf(x, y); }
COPPICE_SCALAR double pow_of(double x, double y) { return pow(x, y); }

template <class T>
COPPICE_SCALAR bool is_nan(T x) {
  return x != x;  // NOLINT(misc-redundant-expression)
}

// The sigmoid, in a form that vectorises.
template <class T>
COPPICE_SCALAR T logistic(T x) {
  const T small = exp_of_negative(x < 0 ? x : -x);
  return (x < 0 ? small : 1) / (1 + small);
}

// Passes a NaN on.
template <class T>
COPPICE_SCALAR T from_0_to_6(T x) {
  return x < 0 ? 0 : (x > 6 ? 6 : x);
}

template <kernel::UnaryOp op, class T>
COPPICE_SCALAR T unary(T x, [[maybe_unused]] T alpha) {
  using Op = kernel::UnaryOp;
  if constexpr (op == Op::kAbs) return x <= 0 ? 0 - x : x;
  if constexpr (op == Op::kExp) return exp_of(x);
  if constexpr (op == Op::kLog) return log_of(x);
  if constexpr (op == Op::kSqrt) return sqrt_of(x);
  if constexpr (op == Op::kTanh) return tanh_of(x);
  if constexpr (op == Op::kSigmoid) return 1 / (1 + exp_of(-x));
  if constexpr (op == Op::kRelu) return x < 0 ? 0 : x;  // Passes a NaN on.
  if constexpr (op == Op::kGelu) return x * standard_normal(x).cumulative;
  if constexpr (op == Op::kRelu6) return from_0_to_6(x);
  if constexpr (op == Op::kSilu) return x * logistic(x);
  if constexpr (op == Op::kHardswish) return x * (from_0_to_6(x + 3) / 6);
  if constexpr (op == Op::kHardsigmoid) return from_0_to_6(x + 3) / 6;
  if constexpr (op == Op::kSoftplus) return x > 0 ? x + log1p_of(exp_of(-x)) : log1p_of(exp_of(x));
  if constexpr (op == Op::kLeakyRelu) return x > 0 ? x : x * alpha;
  if constexpr (op == Op::kPow) return pow_of(x, alpha);
  if constexpr (op == Op::kScale) return x * alpha;
  if constexpr (op == Op::kShift) return x + alpha;
}

// `saved` is the forward output or input, as kernel::saves_output() says.
template <kernel::UnaryOp op, class T>
COPPICE_SCALAR T unary_backward(T grad, [[maybe_unused]] T saved, [[maybe_unused]] T alpha) {
  using Op = kernel::UnaryOp;
  if constexpr (op == Op::kAbs) return saved == 0 ? 0 : (saved < 0 ? -grad : grad);
  if constexpr (op == Op::kExp) return grad * saved;
  if constexpr (op == Op::kLog) return grad / saved;
  if constexpr (op == Op::kSqrt) return grad / (2 * saved);
  if constexpr (op == Op::kTanh) return grad * (1 - saved * saved);
  if constexpr (op == Op::kSigmoid) return grad * saved * (1 - saved);
  if constexpr (op == Op::kRelu) return saved <= 0 ? 0 : grad;
  if constexpr (op == Op::kGelu) {
    const StandardNormal<T> curve = standard_normal(saved);
    return grad * (curve.cumulative + saved * curve.density);
  }
  if constexpr (op == Op::kRelu6) return saved > 0 ? (saved < 6 ? grad : 0) : 0;
  if constexpr (op == Op::kSilu) {
    const T gate = logistic(saved);
    return grad * gate * (1 + saved * (1 - gate));
  }
  if constexpr (op == Op::kHardswish) {
    const T between = grad * (saved / 3 + static_cast<T>(0.5));
    return saved <= -3 ? 0 : (saved >= 3 ? grad : between);
  }
  if constexpr (op == Op::kHardsigmoid) return (saved < 0 ? -saved : saved) < 3 ? grad / 6 : 0;
  if constexpr (op == Op::kSoftplus) return grad * logistic(saved);
  if constexpr (op == Op::kLeakyRelu) return saved > 0 ? grad : grad * alpha;
  if constexpr (op == Op::kPow) return alpha == 0 ? 0 : grad * alpha * pow_of(saved, alpha - 1);
  if constexpr (op == Op::kScale) return grad * alpha;
  if constexpr (op == Op::kShift) return grad;
}

template <class T>
COPPICE_SCALAR T activate(kernel::Activation activation, T x) {
  using Op = kernel::UnaryOp;
  if (activation == kernel::Activation::kRelu) return unary<Op::kRelu, T>(x, 0);
  if (activation == kernel::Activation::kRelu6) return unary<Op::kRelu6, T>(x, 0);
  return activation == kernel::Activation::kHardswish ? unary<Op::kHardswish, T>(x, 0) : x;
}

template <class T>
COPPICE_SCALAR T activate_backward(kernel::Activation activation, T grad, T x) {
  using Op = kernel::UnaryOp;
  if (activation == kernel::Activation::kRelu) return unary_backward<Op::kRelu, T>(grad, x, 0);
  if (activation == kernel::Activation::kRelu6) return unary_backward<Op::kRelu6, T>(grad, x, 0);
  if (activation == kernel::Activation::kNone) return grad;
  return unary_backward<Op::kHardswish, T>(grad, x, 0);
}

template <kernel::BinaryOp op, class T>
COPPICE_SCALAR T binary(T a, T b) {
  using Op = kernel::BinaryOp;
  if constexpr (op == Op::kAdd) return a + b;
  if constexpr (op == Op::kSubtract) return a - b;
  if constexpr (op == Op::kMultiply) return a * b;
  if constexpr (op == Op::kDivide) return a / b;
  if constexpr (op == Op::kMaximum) return a > b || is_nan(a) ? a : b;
  if constexpr (op == Op::kMinimum) return a < b || is_nan(a) ? a : b;
}

template <class T>
COPPICE_SCALAR bool compare(kernel::CompareOp op, T a, T b) {
  if (op == kernel::CompareOp::kEqual) return a == b;
  return op == kernel::CompareOp::kLess ? a < b : a <= b;
}

// Whether `candidate`, met later, displaces `best` in kernel::FindExtreme.
template <class T>
COPPICE_SCALAR bool displaces(bool largest, T candidate, T best) {
  return !is_nan(best) && (is_nan(candidate) || (largest ? candidate > best : candidate < best));
}

// The order of kernel::Sort, in which a NaN is the largest.
template <class T>
COPPICE_SCALAR bool sorts_before(bool descending, T a, T b) {
  return descending ? displaces(true, a, b) : displaces(true, b, a);
}

// Whether class `index` counts towards kernel::LabelRank.
template <class T>
COPPICE_SCALAR bool ranks_before(T score, int64_t index, T label_score, int64_t label) {
  return !(score <= label_score) || (score == label_score && index < label);
}

// `key` is derive_key(position[0], layer_key), and `sample` is position[1] plus the row.
COPPICE_SCALAR bool dropout_keeps(uint64_t key, int64_t sample, int64_t feature,
                                  float probability) {
  return unit_float(philox(key, sample, feature).words[0]) >= probability;
}

// A standard normal value, by the method of Box and Muller. The arguments are as above.
COPPICE_SCALAR float normal_at(uint64_t key, int64_t sample, int64_t feature) {
  const PhiloxBlock block = philox(key, sample, feature);
  return sqrtf(-2 * logf(1 - unit_float(block.words[0]))) *
         cosf(6.28318531F * unit_float(block.words[1]));
}

// A resampled value is (1 - share) * input[first] + share * input[first + 1]. If `share` is 0, the
// latter may not exist.
struct Taps {
  int64_t first;
  double share;
};

// Of place j, on an original axis of size n.
COPPICE_SCALAR Taps taps_of(const kernel::Sampling& sampling, int64_t j, int64_t n) {
  // PyTorch finds the nearest place in fp32, and its rounding decides between two.
  const double place = sampling.is_linear
                           ? static_cast<double>(j) * sampling.step + sampling.offset
                           : floorf(static_cast<float>(j) * static_cast<float>(sampling.step));
  if (place <= 0) return {0, 0};
  const auto first = static_cast<int64_t>(place);
  if (first >= n - 1) return {n - 1, 0};
  return {first, place - static_cast<double>(first)};
}

// Turns an op chosen at run time into a template argument: calls visitor.operator()<op>().
template <class Visitor>
inline __attribute__((always_inline)) void visit_op(kernel::UnaryOp op, const Visitor& visitor) {
  using Op = kernel::UnaryOp;
  switch (op) {
    case Op::kAbs: return visitor.template operator()<Op::kAbs>();
    case Op::kExp: return visitor.template operator()<Op::kExp>();
    case Op::kLog: return visitor.template operator()<Op::kLog>();
    case Op::kSqrt: return visitor.template operator()<Op::kSqrt>();
    case Op::kTanh: return visitor.template operator()<Op::kTanh>();
    case Op::kSigmoid: return visitor.template operator()<Op::kSigmoid>();
    case Op::kRelu: return visitor.template operator()<Op::kRelu>();
    case Op::kGelu: return visitor.template operator()<Op::kGelu>();
    case Op::kRelu6: return visitor.template operator()<Op::kRelu6>();
    case Op::kSilu: return visitor.template operator()<Op::kSilu>();
    case Op::kHardswish: return visitor.template operator()<Op::kHardswish>();
    case Op::kHardsigmoid: return visitor.template operator()<Op::kHardsigmoid>();
    case Op::kSoftplus: return visitor.template operator()<Op::kSoftplus>();
    case Op::kLeakyRelu: return visitor.template operator()<Op::kLeakyRelu>();
    case Op::kPow: return visitor.template operator()<Op::kPow>();
    case Op::kScale: return visitor.template operator()<Op::kScale>();
    case Op::kShift: return visitor.template operator()<Op::kShift>();
  }
}

template <class Visitor>
inline __attribute__((always_inline)) void visit_op(kernel::BinaryOp op, const Visitor& visitor) {
  using Op = kernel::BinaryOp;
  switch (op) {
    case Op::kAdd: return visitor.template operator()<Op::kAdd>();
    case Op::kSubtract: return visitor.template operator()<Op::kSubtract>();
    case Op::kMultiply: return visitor.template operator()<Op::kMultiply>();
    case Op::kDivide: return visitor.template operator()<Op::kDivide>();
    case Op::kMaximum: return visitor.template operator()<Op::kMaximum>();
    case Op::kMinimum: return visitor.template operator()<Op::kMinimum>();
  }
}

// A kernel::StandardizePixels, whose pixels are counted through the whole batch.
template <class T>
struct PixelStandardizer {
  explicit PixelStandardizer(const kernel::StandardizePixels& call)
      : input(call.input.as<uint8_t>()),
        shifts(call.shifts.as<int64_t>()),
        erased(call.erased.as<int64_t>()),
        mean(call.mean.as<float>()),
        deviation(call.deviation.as<float>()),
        output(call.output.as<T>()),
        channels(call.output.shape[1]),
        height(call.output.shape[2]),
        width(call.output.shape[3]),
        pixels(call.output.shape[0] * height * width) {}

  COPPICE_SCALAR void write(int64_t pixel) const {
    const int64_t image = pixel / (height * width);
    int64_t y = pixel / width % height;
    int64_t x = pixel % width;
    bool is_erased = false;
    if (erased != nullptr) {
      const int64_t* box = erased + 4 * image;
      is_erased = y >= box[0] && y < box[0] + box[2] && x >= box[1] && x < box[1] + box[3];
    }
    if (shifts != nullptr) {
      const int64_t* shift = shifts + 3 * image;
      y += shift[0];
      x = shift[1] + (shift[2] != 0 ? width - 1 - x : x);
    }
    const bool is_inside = y >= 0 && y < height && x >= 0 && x < width;
    const int64_t from = ((image * height + y) * width + x) * channels;
    for (int64_t c = 0; c < channels; ++c) {
      const float value = is_inside ? static_cast<float>(input[from + c]) : 0;
      output[pixel * channels + c] = T(is_erased ? 0 : (value / 255 - mean[c]) / deviation[c]);
    }
  }

  const uint8_t* input;
  const int64_t* shifts;
  const int64_t* erased;
  const float* mean;
  const float* deviation;
  T* output;
  int64_t channels, height, width, pixels;
};

}  // namespace coppice::scalar
