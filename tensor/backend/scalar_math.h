#pragma once

#include <math.h>

#include <cstdint>

#include "tensor/backend/bell_curve.h"
#include "tensor/backend/elementwise.h"
#include "tensor/philox.h"
#include "tensor/scalar_function.h"

// The maths of one element, written once for the CPU and the GPU. T is float, double or int64_t.
namespace coppice::scalar {

// The C library's functions, not std::'s inline overloads: see COPPICE_SCALAR.
COPPICE_SCALAR float exp_of(float x) { return expf(x); }
COPPICE_SCALAR double exp_of(double x) { return exp(x); }
COPPICE_SCALAR float log_of(float x) { return logf(x); }
COPPICE_SCALAR double log_of(double x) { return log(x); }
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
  if constexpr (op == Op::kGelu) return x * bell_curve(x).cumulative;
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
    const BellCurve<T> curve = bell_curve(saved);
    return grad * (curve.cumulative + saved * curve.density);
  }
  if constexpr (op == Op::kLeakyRelu) return saved > 0 ? grad : grad * alpha;
  if constexpr (op == Op::kPow) return alpha == 0 ? 0 : grad * alpha * pow_of(saved, alpha - 1);
  if constexpr (op == Op::kScale) return grad * alpha;
  if constexpr (op == Op::kShift) return grad;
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

}  // namespace coppice::scalar
