#pragma once

#include "tensor/backend/view.h"

// Layer norm. Activations are [rows, n] of one floating dtype, with n > 0. The other views are
// [rows] or [n] of its accumulator's dtype. Below, x_hat = (input - mean) * inverse_deviation.
namespace coppice::kernel {

class LayerNormKernels;

struct RowStatistics {
  View mean;
  View inverse_deviation;  // 1 / sqrt(biased variance + epsilon)
};

// Writes each row's statistics, and output = x_hat * weight + bias.
struct LayerNorm {
  using Family = LayerNormKernels;
  double epsilon;
  View weight;
  View bias;
  View input;
  RowStatistics statistics;
  View output;
};

// With g = grad_output * weight, and means along a row:
//   grad_input = inverse_deviation * (g - mean(g) - x_hat * mean(g * x_hat)).
// grad_weight and grad_bias are the sums over rows of grad_output * x_hat and of grad_output.
struct LayerNormBackward {
  using Family = LayerNormKernels;
  RowStatistics statistics;
  View weight;
  View input;
  View grad_output;
  View grad_input;
  View grad_weight;
  View grad_bias;
};

class LayerNormKernels {
 public:
  virtual ~LayerNormKernels() = default;
  virtual void run(const LayerNorm& call) = 0;
  virtual void run(const LayerNormBackward& call) = 0;
};

}  // namespace coppice::kernel
