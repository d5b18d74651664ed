#pragma once

#include <cmath>
#include <concepts>
#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "autograd/arguments.h"
#include "autograd/modes.h"
#include "autograd/variable.h"

// Every op. They follow PyTorch unless their comments say otherwise, and all of them:
//   - take any strides, and empty tensors (of images, an empty batch);
//   - only queue work, so that a step can be captured;
//   - keep channels-last images channels-last;
//   - throw an Error that starts with their name, and gives the shapes at fault.
// To write one of your own, see record_op.h.
namespace coppice {

// ---- Arithmetic ----
// Elementwise. Operand has the rules for broadcasting and promotion. bool and uint8 are computed as
// int64; division, exp, log and sqrt turn any integer into fp32.

namespace internal {
Variable integer_pow(const Variable& x, int64_t exponent);
}  // namespace internal

// Without these, the overloads below would hide the C library's from code in this namespace.
using std::abs;
using std::exp;
using std::log;
using std::pow;
using std::sqrt;
using std::tanh;

Variable operator+(const Operand& a, const Operand& b);
Variable operator-(const Operand& a, const Operand& b);
Variable operator*(const Operand& a, const Operand& b);
Variable operator/(const Operand& a, const Operand& b);
Variable operator-(const Variable& x);

// A NaN wins. Equal operands share the gradient.
Variable maximum(const Operand& a, const Operand& b);
Variable minimum(const Operand& a, const Operand& b);

// Of each element. The logarithm is the natural one.
Variable abs(const Variable& x);
Variable exp(const Variable& x);
Variable log(const Variable& x);
// An integer to the power of an integer from 0 up is int64, and to any other power fp32.
Variable pow(const Variable& x, double exponent);
Variable pow(const Variable& x, std::integral auto exponent) {
  return internal::integer_pow(x, exponent);
}
Variable sqrt(const Variable& x);

// Gradients pass between floating dtypes only.
Variable cast(const Variable& x, DType dtype);

// ---- Comparisons ----
// Elementwise, with the same rules. A comparison gives bool.

// Not operator==, which C++ expects to give one bool.
Variable equal(const Operand& a, const Operand& b);
Variable not_equal(const Operand& a, const Operand& b);
Variable operator<(const Operand& a, const Operand& b);
Variable operator<=(const Operand& a, const Operand& b);
Variable operator>(const Operand& a, const Operand& b);
Variable operator>=(const Operand& a, const Operand& b);

// `a` where the bool `condition` holds, and `b` elsewhere.
Variable where(const Variable& condition, const Operand& a, const Operand& b);

// The gradient goes to `x` wherever it lies within the bounds, ends included.
Variable clamp(const Variable& x, const Operand& low, const Operand& high);

// ---- Activations ----

// Of integers, int64. The others turn an integer into fp32.
Variable relu(const Variable& x);
Variable leaky_relu(const Variable& x, double negative_slope = 0.01);
// The exact form, with erf: x times the probability that a standard normal value is below x.
Variable gelu(const Variable& x);
Variable sigmoid(const Variable& x);
Variable tanh(const Variable& x);

// Of bf16, these give fp32.
Variable softmax(const Variable& x, Axis axis = -1);
Variable log_softmax(const Variable& x, Axis axis = -1);

// Zeroes each element with the given probability, and scales the rest to keep the mean. It always
// drops: leave the call out to evaluate. The numbers follow the seed of the model that is being
// called, or outside any, of the first model that was initialised and still lives. They are new at
// each call and each replay, and differ between the shards of a data-parallel step.
Variable dropout(const Variable& x, double probability, std::string_view layer = "");

// ---- Reductions ----

// With `keepdim`, the reduced axes stay, with size 1. bf16 is accumulated in fp32.

// Of bool or integers, int64.
Variable sum(const Variable& x, const Axes& axes = {}, bool keepdim = false);
// Of no elements, NaN.
Variable mean(const Variable& x, const Axes& axes = {}, bool keepdim = false);
// Divides by the count less `correction`: 1 is unbiased, and 0 gives the mean squared deviation.
Variable variance(const Variable& x, const Axes& axes = {}, bool keepdim = false,
                  int64_t correction = 1);

// A NaN wins, and otherwise the first of equals, which takes the whole gradient. The reduced axes
// must not be empty.
Variable max(const Variable& x, const Axes& axes = {}, bool keepdim = false);
Variable min(const Variable& x, const Axes& axes = {}, bool keepdim = false);
// The winner's place, as int64. Over several axes, it counts through them in row-major order.
Variable argmax(const Variable& x, const Axes& axes = {}, bool keepdim = false);
Variable argmin(const Variable& x, const Axes& axes = {}, bool keepdim = false);

// ---- Shapes ----

// These two keep the row-major order, and copy only if they must. One size may be -1.
Variable reshape(const Variable& x, const Shape& shape);
// Merges the axes from `first` to `last`, both included.
Variable flatten(const Variable& x, Axis first = 0, Axis last = -1);

// These give views, which share the memory of `x`.
Variable permute(const Variable& x, const Shape& axes);
Variable transpose(const Variable& x, Axis first, Axis second);
// The axis must have size 1.
Variable squeeze(const Variable& x, Axis axis);
Variable unsqueeze(const Variable& x, Axis axis);
Variable expand(const Variable& x, const Shape& shape);

// Joins along an axis that the parts have, or along a new one. Dtypes are promoted.
Variable cat(const std::vector<Variable>& parts, Axis axis = 0);
Variable stack(const std::vector<Variable>& parts, Axis axis = 0);

// ---- Indexing ----
// Indices are int64 or uint8. One outside its axis, a negative one included, is an Error: on an
// asynchronous device, when that is next waited for.

// Views, which share the memory of `x`. Unlike Python's, a slice must lie within the axis.
Variable slice(const Variable& x, Axis axis, int64_t begin, int64_t end, int64_t step = 1);
// Drops the axis. A negative `index` counts from the end.
Variable select(const Variable& x, Axis axis, int64_t index);

// Along axis 0: result[j, ...] = x[indices[j], ...].
Variable index_select(const Variable& x, Axis axis, const Variable& indices);

// Along axis 1: result[i, j] = x[i, indices[i, j]]. `indices` has the rank of `x`, and is no larger
// on the other axes.
Variable gather(const Variable& x, Axis axis, const Variable& indices);

// The rows of `table` [rows, width] for `indices` of any shape, as [..., width].
Variable embedding(const Variable& indices, const Variable& table);

// ---- Matrix products ----
// Under Autocast these run in bf16, and an fp32 operand's gradient is never rounded to bf16.

// [..., m, k] x [..., k, n], where the leading axes broadcast. A vector counts as one row on the
// left or one column on the right, and the result lacks that axis.
Variable matmul(const Variable& a, const Variable& b);

// x [..., in] times the transpose of `weight` [out, in], plus `bias` [out] if given.
Variable linear(const Variable& x, const Variable& weight, const Variable& bias = {});

// ---- Convolution ----

struct ConvOptions {
  Size2d stride = 1;
  Size2d padding = 0;
  Size2d dilation = 1;
  int64_t groups = 1;
};

// Of images [N, in, H, W] by `weight` [out, in / groups, kH, kW], plus `bias` [out] if given. The
// result is channels-last. Under Autocast it runs in bf16, and the gradients of the weight and the
// bias are never rounded to bf16.
Variable conv2d(const Variable& x, const Variable& weight, const Variable& bias = {},
                const ConvOptions& options = {});

// ---- Pooling ----
// Of images [N, C, H, W]. The results are channels-last.

struct PoolOptions {
  std::optional<Size2d> stride;  // By default, the window.
  Size2d padding = 0;            // At most half the window.
};

// The window holds at most 256 pixels.
Variable max_pool2d(const Variable& x, Size2d window, const PoolOptions& options = {});
// Padding counts as zeros.
Variable avg_pool2d(const Variable& x, Size2d window, const PoolOptions& options = {});
// The mean of each channel, as [N, C].
Variable global_avg_pool2d(const Variable& x);

// ---- Normalisation ----

// What may follow a normalisation within the same pass over memory, in this order.
struct NormFusion {
  Variable residual;  // Added if given. It has the input's shape.
  bool relu = false;
};

struct BatchNormOptions {
  bool training = true;
  double momentum = 0.1;
  double epsilon = 1e-5;
  NormFusion fusion;
};

// Normalises each channel of `x`: [N, C], [N, C, L] or [N, C, H, W]. The other tensors are [C], and
// the running statistics are fp32, or fp64 for fp64. The result has the dtype of `x`.
//
// In training it uses the batch's statistics, and updates the running ones in place, if given.
// Unlike PyTorch's, it accepts fewer than two values per channel, and then updates nothing.
Variable batch_norm(const Variable& x, const Variable& weight, const Variable& bias,
                    const Tensor& running_mean, const Tensor& running_variance,
                    const BatchNormOptions& options = {});

// Normalises `x` [..., n] along its last axis, then scales by `weight` [n] and adds `bias` [n]. The
// result has the dtype of `x`; for bf16, the statistics are fp32.
Variable layer_norm(const Variable& x, const Variable& weight, const Variable& bias,
                    double epsilon = 1e-5);

// ---- Attention ----
// softmax(query x transpose(key) / sqrt(depth)) x value, for each head. The scores exist for a few
// samples at a time, and backward computes them again. Under Autocast the products run in bf16,
// while the scores and their softmax are fp32.

// Of `query` [N, heads, queries, depth], `key` [N, heads, keys, depth] and `value`
// [N, heads, keys, width], as [N, heads, queries, width].
Variable attention(const Variable& query, const Variable& key, const Variable& value);

// The same for `packed` [N, tokens, 3 * width], which holds each token's query, key and value side
// by side, each cut into `heads`. The result is [N, tokens, width].
Variable self_attention(const Variable& packed, int64_t heads);

// ---- Losses ----
// Losses of bf16 are computed and returned in fp32. Labels are int64 or uint8 [rows].

// Unlike PyTorch's NaN, the mean loss of no elements is 0: a rank's shard may be empty.
enum class Reduction { kMean, kSum, kNone };

// Of `logits` [rows, classes]. `targets` are labels, or floating probabilities [rows, classes] such
// as mixup makes. A label outside the classes is an Error. `label_smoothing`, in [0, 1], is the
// share of each target that is spread evenly over all classes.
Variable cross_entropy(const Variable& logits, const Variable& targets,
                       Reduction reduction = Reduction::kMean, double label_smoothing = 0);

// The shapes must be equal, because broadcasting here is nearly always a mistake.
Variable mse_loss(const Variable& prediction, const Variable& target,
                  Reduction reduction = Reduction::kMean);

// How many classes of `scores` [rows, classes] come before each label, as int64 [rows], so that
// sum(label_rank(scores, labels) < k) counts the top-k hits. Of equal scores, the lower class comes
// first. A NaN never makes a hit.
Variable label_rank(const Variable& scores, const Variable& labels);

}  // namespace coppice
