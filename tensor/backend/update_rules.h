#pragma once

#include <math.h>

#include <cstdint>

#include "tensor/backend/scalar_math.h"

// What the optimiser kernels do to one element, written once for the CPU and the GPU. Every rule
// takes a weight, its gradient and two moments; one that it has no use for may be any zero.
namespace coppice::scalar {

// a * b + c, rounded once. In a sum of two products a compiler may fuse either, and need not choose
// alike in every copy of a loop.
COPPICE_SCALAR float fused(float a, float b, float c) { return fmaf(a, b, c); }
COPPICE_SCALAR double fused(double a, double b, double c) { return fma(a, b, c); }

template <class T>
struct SgdRule {
  COPPICE_SCALAR void apply(T& weight, T grad, T& velocity, T&) const {
    grad += weight_decay * weight;
    velocity = momentum * velocity + grad;
    weight -= learning_rate * (nesterov ? grad + momentum * velocity : velocity);
  }

  T learning_rate;
  T weight_decay;
  T momentum;
  bool nesterov;
};

template <class T>
struct AdamRule {
  COPPICE_SCALAR AdamRule(double learning_rate, double decay, bool decoupled, double beta1,
                          double beta2, double epsilon_value, int64_t steps)
      : weight_decay(static_cast<T>(decoupled ? 0 : decay)),
        weight_keep(static_cast<T>(decoupled ? 1 - learning_rate * decay : 1)),
        mean_rate(static_cast<T>(1 - beta1)),
        square_keep(static_cast<T>(beta2)),
        square_rate(static_cast<T>(1 - beta2)),
        step_size(static_cast<T>(learning_rate / (1 - pow(beta1, static_cast<double>(steps))))),
        root_correction(static_cast<T>(sqrt(1 - pow(beta2, static_cast<double>(steps))))),
        epsilon(static_cast<T>(epsilon_value)) {}

  COPPICE_SCALAR void apply(T& weight, T grad, T& mean, T& square) const {
    grad += weight_decay * weight;
    mean += mean_rate * (grad - mean);
    square = square_keep * square + square_rate * grad * grad;
    const T step = step_size * mean / (sqrt_of(square) / root_correction + epsilon);
    weight = weight_keep * weight - step;
  }

  T weight_decay;
  T weight_keep;
  T mean_rate;
  T square_keep;
  T square_rate;
  T step_size;
  T root_correction;
  T epsilon;
};

template <class T>
struct AdadeltaRule {
  COPPICE_SCALAR AdadeltaRule(double rate, double decay, double rho, double epsilon_value)
      : learning_rate(static_cast<T>(rate)),
        weight_decay(static_cast<T>(decay)),
        keep(static_cast<T>(rho)),
        take(static_cast<T>(1 - rho)),
        epsilon(static_cast<T>(epsilon_value)) {}

  COPPICE_SCALAR void apply(T& weight, T grad, T& grad_square, T& step_square) const {
    grad += weight_decay * weight;
    grad_square = fused(keep, grad_square, take * grad * grad);
    const T step = sqrt_of(step_square + epsilon) / sqrt_of(grad_square + epsilon) * grad;
    step_square = fused(keep, step_square, take * step * step);
    weight -= learning_rate * step;
  }

  T learning_rate;
  T weight_decay;
  T keep;
  T take;
  T epsilon;
};

template <class T>
struct RmspropRule {
  COPPICE_SCALAR RmspropRule(double rate, double decay, double alpha, double epsilon_value,
                             double momentum_value)
      : learning_rate(static_cast<T>(rate)),
        weight_decay(static_cast<T>(decay)),
        keep(static_cast<T>(alpha)),
        take(static_cast<T>(1 - alpha)),
        epsilon(static_cast<T>(epsilon_value)),
        momentum(static_cast<T>(momentum_value)) {}

  COPPICE_SCALAR void apply(T& weight, T grad, T& square, T& velocity) const {
    grad += weight_decay * weight;
    square = fused(keep, square, take * grad * grad);
    velocity = momentum * velocity + grad / (sqrt_of(square) + epsilon);
    weight -= learning_rate * velocity;
  }

  T learning_rate;
  T weight_decay;
  T keep;
  T take;
  T epsilon;
  T momentum;
};

template <class T>
struct BlendRule {
  COPPICE_SCALAR explicit BlendRule(double share)
      : keep(static_cast<T>(share)), take(static_cast<T>(1 - share)) {}

  COPPICE_SCALAR void apply(T& value, T target, T&, T&) const {
    value = fused(keep, value, take * target);
  }

  T keep;
  T take;
};

}  // namespace coppice::scalar
