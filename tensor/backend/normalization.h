#pragma once

#include <cstdint>

#include "tensor/backend/view.h"

namespace coppice::kernel {

// Batch norm, cut where ranks would exchange statistics. Activations are [rows, channels] of one
// floating dtype; per-channel views are [channels] of its accumulator's dtype. Below,
// x_hat = (input - mean) / sqrt(variance + epsilon).
//
// A back end that asks for interleaved images, as convolution.h describes, also takes activations
// of [rows, channels, lanes], where each lane counts as a row.

class NormalizationKernels;

// running += momentum * (new - running), where the new variance is made unbiased.
struct RunningMoments {
  double momentum = 0;
  View mean;
  View variance;
  View batches;  // Optional: one int64, which rises by 1.
};

// The mean and the biased variance, accurate even when the mean dwarfs the deviation. Both are 0
// when there are no rows. `running` is optional, and needs at least two rows.
struct ChannelMoments {
  using Family = NormalizationKernels;
  View input;
  View mean;
  View variance;
  RunningMoments running;
};

struct ChannelStatistics {
  View mean;
  View variance;
  double epsilon;
};

enum class Activation { kNone, kRelu, kRelu6, kHardswish };

// output = activation(x_hat * weight + bias), with `residual` added before it if given.
//
// `gates` is optional, for ReLU after a residual on bf16 channels that are a multiple of 8. It is
// uint8 [rows, channels / 8], and bit i of a byte is the slope at the byte's i-th element.
struct Normalize {
  using Family = NormalizationKernels;
  ChannelStatistics statistics;
  View weight;
  View bias;
  View input;
  View residual;
  Activation activation = Activation::kNone;
  View output;
  View gates;
};

// g = (grad_output + other_grad) * the activation's slope, which it writes to `grad`. Then
// grad_weight = sum(g * x_hat) and grad_bias = sum(g), over rows.
//
// The slope is read from `gates`, or taken at `output`, which serves for ReLU and ReLU6, or without
// either, at x_hat * weight + bias. `other_grad` and `grad` are optional too. With no other
// gradient and no activation, `grad` is left out; otherwise it may be the very same array as
// `grad_output`.
struct NormalizeBackwardSums {
  using Family = NormalizationKernels;
  ChannelStatistics statistics;
  View weight;
  View bias;
  View input;
  Activation activation = Activation::kNone;
  View output;
  View grad_output;
  View other_grad;
  View grad;
  View grad_weight;
  View grad_bias;
  View gates;
};

// grad_input = weight / sqrt(variance + epsilon) * (grad - share * (grad_bias + x_hat *
// grad_weight)). `share` is 1 / rows when the statistics came from the batch, and 0 when they are
// constants. `grad_input` may be the very same array as `grad`.
//
// With an activation, `grad` is first multiplied by its slope at x_hat * weight + bias. Then
// NormalizeBackwardSums need not have written g.
struct NormalizeBackwardInput {
  using Family = NormalizationKernels;
  ChannelStatistics statistics;
  double share;
  View weight;
  View grad_weight;
  View grad_bias;
  View input;
  View grad;
  View grad_input;
  Activation activation = Activation::kNone;
  View bias;
};

class NormalizationKernels {
 public:
  virtual ~NormalizationKernels() = default;
  virtual void run(const ChannelMoments& call) = 0;
  virtual void run(const Normalize& call) = 0;
  virtual void run(const NormalizeBackwardSums& call) = 0;
  virtual void run(const NormalizeBackwardInput& call) = 0;
};

// Layer norm. Activations are [rows, n] of one floating dtype, with n > 0. The other views are
// [rows] or [n] of its accumulator's dtype. Below, x_hat = (input - mean) * inverse_deviation.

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
