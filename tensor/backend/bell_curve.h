#pragma once

#include <math.h>

#include <cstdint>
#include <cstring>

#include "tensor/scalar_function.h"

// What GELU and softmax are made of. The fp32 versions call nothing, so loops over them vectorise.
namespace coppice::scalar {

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

// The standard normal distribution at one point.
template <class T>
struct BellCurve {
  T density;
  T cumulative;
};

inline constexpr double kInverseRootOfTwoPi = 0.39894228040143267794;

COPPICE_SCALAR BellCurve<double> bell_curve(double x) {
  return {kInverseRootOfTwoPi * exp(-x * x / 2), erfc(-x * 0.70710678118654752440) / 2};
}

// The tail beyond |x| is exp(-x^2 / 2) times a smooth function of t. The polynomial is a minimax
// fit of that function for |x| <= 13, with a relative error of 2e-7.
COPPICE_SCALAR BellCurve<float> bell_curve(float x) {
  const float height = exp_of_negative(-0.5F * x * x);
  const float t = 1 / (1 + 0.3125F * fabsf(x));
  const float high = -0.00263841429F + t * (0.138415193F + t * (-0.134729296F + t * 0.0350819132F));
  const float low =
      0.124666341F + t * (0.124845648F + t * (0.110011407F + t * (0.104347306F + t * high)));
  const float tail = height * t * low;
  return {static_cast<float>(kInverseRootOfTwoPi) * height, x < 0 ? tail : 1 - tail};
}

}  // namespace coppice::scalar
