#include "tests/autograd/op_cases.h"

#include "autograd/generator.h"
#include "autograd/ops/ops.h"

namespace coppice::test {
namespace {

using In = const std::vector<Variable>&;
constexpr int64_t N = kBatch;
constexpr InterpolateMode kBilinear = InterpolateMode::kBilinear;

OpInput indices(const Shape& shape, int64_t bound) {
  return {shape, OpInput::Kind::kIndices, bound};
}

OpInput constant(const Shape& shape) { return {shape, OpInput::Kind::kConstant}; }

Variable norm(In x, const NormFusion& fusion = {}) {
  return batch_norm(x[0], x[1], x[2], {}, {}, {.fusion = fusion});
}

Variable norm_in_eval(In x) {
  const DType wide = accumulator_of(x[0].dtype());
  return batch_norm(x[0], x[1], x[2], x[3].value().to(wide).contiguous(),
                    pow(cast(x[4], wide) + 2, 2).value(),
                    {.training = false, .fusion = {.relu = true}});
}

Variable uneven_conv(In x) {
  return conv2d(x[0], x[1], {},
                {.stride = {2, 1}, .padding = {1, 2}, .dilation = {1, 2}, .groups = 2});
}

Variable repeatable_dropout(In x) {
  Runtime& runtime = x[0].runtime();
  runtime.state<RandomState>().seek(runtime, RandomKey(1), 0);
  return dropout(x[0], 0.4);
}

Variable repeatable_noise(In x) {
  Runtime& runtime = x[0].runtime();
  runtime.state<RandomState>().seek(runtime, RandomKey(1), 0);
  return x[0] * randn(runtime, x[0].shape());
}

}  // namespace

std::vector<OpCase> op_cases() {
  const OpInput images{N, 4, 5, 4};
  const OpInput labels = indices({N}, 5);
  return {
      {"add", {{N, 1, 4}, {2, 1}}, [](In x) { return x[0] + x[1]; }},
      {"add_per_channel", {images, {4, 1, 1}}, [](In x) { return x[0] + x[1]; }},
      {"subtract", {{4}, {N, 4}}, [](In x) { return x[0] - x[1]; }},
      {"multiply", {{N, 2, 4}, {2, 1}}, [](In x) { return x[0] * x[1]; }},
      {"multiply_rank_0", {Shape{}, {N, 2}}, [](In x) { return x[0] * x[1]; }},
      {"divide", {{N, 4}, {4}}, [](In x) { return x[0] / (x[1] + 2); }},
      {"numbers",
       {{N, 4}},
       [](In x) { return (1 - x[0]) * 3 + 2 / (2.5 + x[0]) - 0.5 * (x[0] - 4) / 7; }},
      {"negate", {{N, 4}}, [](In x) { return -x[0]; }},
      {"maximum", {{N, 4}, {4}}, [](In x) { return maximum(x[0], x[1]); }},
      {"minimum", {{N, 4}, {N, 1}}, [](In x) { return minimum(x[0], x[1]); }},
      {"abs", {{N, 4}}, [](In x) { return abs(x[0]); }},
      {"exp", {{N, 4}}, [](In x) { return exp(x[0]); }},
      {"log", {{N, 4}}, [](In x) { return log(x[0] + 2); }},
      {"sqrt", {{N, 4}}, [](In x) { return sqrt(x[0] + 2); }},
      {"pow", {{N, 4}}, [](In x) { return pow(x[0], 3) + pow(x[0] + 2, -0.5); }},
      {"clamp", {{N, 4}}, [](In x) { return clamp(x[0], -0.5, 0.25); }},
      {"where", {{N, 1}, {N, 4}, {4}}, [](In x) { return where(x[0] < x[1], x[1], x[2]); }},

      {"relu", {images}, [](In x) { return relu(x[0]); }},
      {"leaky_relu", {{N, 4}}, [](In x) { return leaky_relu(x[0], 0.2); }},
      {"gelu", {{N, 7}}, [](In x) { return gelu(x[0] * 4); }},
      {"relu6", {{N, 7}}, [](In x) { return relu6(x[0] * 8); }},
      {"silu", {{N, 7}}, [](In x) { return silu(x[0] * 8); }},
      {"hardswish", {{N, 7}}, [](In x) { return hardswish(x[0] * 4); }},
      {"hardsigmoid", {{N, 7}}, [](In x) { return hardsigmoid(x[0] * 4); }},
      {"sigmoid", {{N, 4}}, [](In x) { return sigmoid(x[0]); }},
      {"tanh", {{N, 4}}, [](In x) { return tanh(x[0]); }},
      {"softmax", {{N, 5}}, [](In x) { return softmax(x[0]); }},
      {"softmax_of_channels", {images}, [](In x) { return softmax(x[0], 1); }},
      {"log_softmax", {{N, 2, 4}}, [](In x) { return log_softmax(x[0], 0); }},
      {"arange",
       {{N, 4}},
       [](In x) { return x[0] * arange(x[0].runtime(), 4) + arange(x[0].runtime(), 7, -3, -3); }},
      {"arange_of_fractions",
       {{N, 4}},
       [](In x) { return x[0] * arange(x[0].runtime(), -0.5, 0.3, 0.25); }},
      {"dropout", {images}, repeatable_dropout, false},
      {"randn", {{N, 4}}, repeatable_noise, false},

      {"sum", {images}, [](In x) { return sum(x[0]); }},
      {"sum_apart", {images}, [](In x) { return sum(x[0], {0, 2}); }},
      {"sum_kept", {images}, [](In x) { return sum(x[0], {1, -1}, true); }},
      {"mean", {{N, 4}}, [](In x) { return mean(x[0]); }},
      {"mean_of_rows", {images}, [](In x) { return mean(x[0], 2); }},
      {"variance", {{N, 4}}, [](In x) { return variance(x[0]); }},
      {"variance_biased", {images}, [](In x) { return variance(x[0], {2, 3}, true, 0); }},
      {"max", {{3, 4}}, [](In x) { return max(x[0]); }},
      {"max_apart", {images}, [](In x) { return max(x[0], {1, 3}); }},
      {"min", {{N, 4, 2}}, [](In x) { return min(x[0], 1, true); }},
      {"cumsum", {{N, 4, 2}}, [](In x) { return cumsum(x[0], 1); }},
      {"sort", {{N, 5, 2}}, [](In x) { return sort(x[0], 1).values; }},
      {"sort_indices", {{N, 5}}, [](In x) { return x[0] * sort(x[0], -1, true).indices; }},
      {"topk", {{N, 7}}, [](In x) { return topk(x[0], 3).values; }},
      {"topk_smallest", {{N, 5, 2}}, [](In x) { return topk(x[0], 2, 1, false).values; }},

      {"matmul", {{N, 4}, {4, 5}}, [](In x) { return matmul(x[0], x[1]); }},
      {"matmul_over_batch", {{2, N}, {N, 5}}, [](In x) { return matmul(x[0], x[1]); }},
      {"matmul_dot", {{N}, {N}}, [](In x) { return matmul(x[0], x[1]); }},
      {"matmul_matrix_vector", {{N, 2, 4}, {4}}, [](In x) { return matmul(x[0], x[1]); }},
      {"matmul_vector_matrices", {{4}, {N, 4, 2}}, [](In x) { return matmul(x[0], x[1]); }},
      {"matmul_batched",
       {{N, 2, 4}, {N, 5, 4}},
       [](In x) { return matmul(x[0], transpose(x[1], 1, 2)); }},
      {"matmul_broadcast", {{N, 1, 2, 4}, {2, 4, 3}}, [](In x) { return matmul(x[0], x[1]); }},
      {"matmul_one_left", {{2, 4}, {N, 4, 1}}, [](In x) { return matmul(x[0], x[1]); }},
      {"linear", {{N, 4}, {5, 4}, {5}}, [](In x) { return linear(x[0], x[1], x[2]); }},
      {"linear_of_sequences", {{N, 2, 4}, {5, 4}}, [](In x) { return linear(x[0], x[1]); }},

      {"slice", {images}, [](In x) { return slice(x[0], 2, 1, 5, 2); }},
      {"select", {{N, 4, 2}}, [](In x) { return select(x[0], 1, -1); }},
      {"index_select",
       {{N, 4, 2}, indices({6}, 4)},
       [](In x) { return index_select(x[0], 1, x[1]); }},
      {"gather", {{N, 4, 3}, indices({N, 6, 2}, 4)}, [](In x) { return gather(x[0], 1, x[1]); }},
      {"scatter",
       {{N, 4, 3}, {N, 3, 3}, constant({N, 4, 2})},
       [](In x) { return scatter(x[0], 1, topk(x[2], 2, 1).indices, x[1]); }},
      {"scatter_number",
       {{N, 5}, indices({N, 3}, 5)},
       [](In x) { return scatter(x[0], -1, x[1], 2.5); }},
      {"embedding", {indices({N, 3}, 5), {5, 4}}, [](In x) { return embedding(x[0], x[1]); }},

      {"cat", {images, {N, 2, 5, 4}}, [](In x) { return cat({x[0], x[1], x[0]}, 1); }},
      {"stack", {{N, 4}, {N, 4}}, [](In x) { return stack(x, -1); }},
      {"pad",
       {{N, 2, 3, 2}},
       [](In x) { return pad(x[0], {1, 0, -1, 1, 0, 1}, PadMode::kConstant, 0.5); }},
      {"pad_reflect",
       {{N, 2, 3, 2}},
       [](In x) { return pad(x[0], {1, 0, 1, 2}, PadMode::kReflect); }},
      {"pad_replicate",
       {{N, 2, 3, 2}},
       [](In x) { return pad(x[0], {0, 3, 1, 0}, PadMode::kReplicate); }},
      {"pad_circular",
       {{N, 2, 3, 2}},
       [](In x) { return pad(x[0], {2, 1, 0, 1}, PadMode::kCircular); }},
      {"reshape", {images}, [](In x) { return reshape(x[0], {-1, 10}); }},
      {"flatten", {images}, [](In x) { return flatten(x[0], 1, 2); }},
      {"permute", {{N, 2, 4}}, [](In x) { return permute(x[0], {-1, 0, 1}); }},
      {"transpose", {{N, 2, 4}}, [](In x) { return transpose(x[0], 0, -1); }},
      {"squeeze", {{N, 1, 4}}, [](In x) { return squeeze(x[0], -2); }},
      {"unsqueeze", {{N, 4}}, [](In x) { return unsqueeze(x[0], -1); }},
      {"expand", {{N, 1}}, [](In x) { return expand(x[0], {2, x[0].size(0), 4}); }},

      {"conv2d",
       {images, {2, 4, 3, 3}, {2}},
       [](In x) { return conv2d(x[0], x[1], x[2], {.padding = 1}); }},
      {"conv2d_pointwise",
       {images, {3, 4, 1, 1}},
       [](In x) { return conv2d(x[0], x[1], {}, {.stride = 2}); }},
      {"conv2d_uneven", {images, {6, 2, 3, 2}}, uneven_conv},
      {"conv2d_depthwise",
       {images, {4, 1, 2, 2}},
       [](In x) { return conv2d(x[0], x[1], {}, {.groups = 4}); }},
      {"conv_transpose2d",
       {{N, 2, 3, 2}, {2, 2, 2, 2}, {2}},
       [](In x) { return conv_transpose2d(x[0], x[1], x[2], {.stride = 2}); }},
      {"conv_transpose2d_uneven",
       {{N, 4, 3, 2}, {4, 1, 3, 2}},
       [](In x) { return conv_transpose2d(x[0], x[1], {}, {{2, 1}, {2, 0}, {1, 0}, {1, 2}, 2}); }},
      {"max_pool2d", {images}, [](In x) { return max_pool2d(x[0], 2); }},
      {"max_pool2d_overlapping",
       {images},
       [](In x) { return max_pool2d(x[0], 3, {.stride = 2, .padding = 1}); }},
      {"avg_pool2d",
       {images},
       [](In x) { return avg_pool2d(x[0], {3, 2}, {.stride = Size2d{2, 1}, .padding = 1}); }},
      {"global_avg_pool2d", {images}, [](In x) { return global_avg_pool2d(x[0]); }},
      {"interpolate", {{N, 2, 3, 2}}, [](In x) { return interpolate(x[0], {.scale_factor = 2}); }},
      {"interpolate_to_size",
       {{N, 2, 3, 2}},
       [](In x) { return interpolate(x[0], {.size = Size2d{2, 5}}); }},
      {"interpolate_bilinear",
       {{N, 2, 3, 2}},
       [](In x) { return interpolate(x[0], {.scale_factor = 1.75, .mode = kBilinear}); }},
      {"interpolate_aligned",
       {{N, 2, 3, 2}},
       [](In x) { return interpolate(x[0], {Size2d{4, 3}, {}, kBilinear, true}); }},
      {"interpolate_down",
       {images},
       [](In x) { return interpolate(x[0], {.size = 2, .mode = kBilinear}); }},

      {"batch_norm_rank_2", {{N, 4}, {4}, {4}}, [](In x) { return norm(x); }},
      {"batch_norm_rank_3", {{N, 4, 2}, {4}, {4}}, [](In x) { return norm(x); }},
      {"batch_norm_rank_4", {images, {4}, {4}}, [](In x) { return norm(x); }},
      {"batch_norm_relu", {images, {4}, {4}}, [](In x) { return norm(x, {.relu = true}); }},
      {"batch_norm_residual", {images, {4}, {4}, images}, [](In x) { return norm(x, {x[3]}); }},
      {"batch_norm_residual_relu",
       {images, {4}, {4}, images},
       [](In x) { return norm(x, {x[3], true}); }},
      {"batch_norm_eval", {images, {4}, {4}, constant({4}), constant({4})}, norm_in_eval},

      {"layer_norm", {{N, 2, 19}, {19}, {19}}, [](In x) { return layer_norm(x[0], x[1], x[2]); }},
      {"group_norm",
       {{N, 4, 3, 2}, {4}, {4}},
       [](In x) { return group_norm(x[0], 2, x[1], x[2]); }},
      {"group_norm_rank_2",
       {{N, 6}, {6}, {6}},
       [](In x) { return group_norm(x[0], 1, x[1], x[2], 0.1); }},
      {"attention",
       {{N, 2, 3, 4}, {N, 2, 5, 4}, {N, 2, 5, 3}},
       [](In x) { return attention(x[0], x[1], x[2]); }},
      {"self_attention", {{N, 4, 18}}, [](In x) { return self_attention(x[0], 2); }},
      {"attention_causal",
       {{N, 2, 3, 2}, {N, 2, 4, 2}, {N, 2, 4, 2}},
       [](In x) { return attention(x[0], x[1], x[2], {.is_causal = true}); }},
      {"attention_with_bias",
       {{N, 2, 3, 2}, {N, 2, 4, 2}, {N, 2, 4, 2}, {2, 3, 4}},
       [](In x) { return attention(x[0], x[1], x[2], {.mask = x[3]}); }},
      {"attention_with_blind_queries",
       {{N, 2, 3, 2}, {N, 2, 4, 2}, {N, 2, 4, 2}, constant({N, 1, 3, 4})},
       [](In x) { return attention(x[0], x[1], x[2], {x[3] > 0, true}); }},
      {"self_attention_masked",
       {{N, 4, 12}, {N, 1, 1, 4}},
       [](In x) { return self_attention(x[0], 2, {x[1], true}); }},

      {"cross_entropy", {{N, 5}, labels}, [](In x) { return cross_entropy(x[0], x[1]); }},
      {"cross_entropy_sum",
       {{N, 5}, labels},
       [](In x) { return cross_entropy(x[0], x[1], Reduction::kSum); }},
      {"cross_entropy_none",
       {{N, 5}, labels},
       [](In x) { return cross_entropy(x[0], x[1], Reduction::kNone); }},
      {"cross_entropy_smoothed",
       {{N, 5}, labels},
       [](In x) { return cross_entropy(x[0], x[1], Reduction::kMean, 0.1); }},
      {"cross_entropy_probabilities",
       {{N, 5}, {N, 5}},
       [](In x) { return cross_entropy(x[0], softmax(x[1]), Reduction::kNone, 0.1); }},
      {"cross_entropy_ignoring",
       {{N, 3, 2, 2}, indices({N, 2, 2}, 4)},
       [](In x) { return cross_entropy(x[0], x[1], {.ignore_index = 3}); }},
      {"cross_entropy_weighted",
       {{N, 4, 5}, indices({N, 5}, 4), constant({4})},
       [](In x) { return cross_entropy(x[0], x[1], {x[2] + 1.5, 1, Reduction::kMean, 0.2}); }},
      {"cross_entropy_of_pixels",
       {{N, 3, 2, 4}, indices({N, 2, 4}, 3)},
       [](In x) {
         return cross_entropy(x[0], x[1], {.ignore_index = 0, .reduction = Reduction::kNone});
       }},
      {"cross_entropy_weighted_probabilities",
       {{N, 4, 2}, {N, 4, 2}, constant({4})},
       [](In x) {
         return cross_entropy(x[0], softmax(x[1], 1),
                              {.weight = x[2] + 1.5, .label_smoothing = 0.2});
       }},
      {"mse_loss", {{N, 4}, {N, 4}}, [](In x) { return mse_loss(x[0], x[1]); }},
      {"mse_loss_none",
       {{N, 4}, {N, 4}},
       [](In x) { return mse_loss(x[0], x[1], Reduction::kNone); }},
      {"l1_loss", {{N, 4}, {N, 4}}, [](In x) { return l1_loss(x[0], x[1]); }},
      {"binary_cross_entropy",
       {{N, 4}, {N, 4}},
       [](In x) { return binary_cross_entropy(sigmoid(x[0]), abs(x[1])); }},
      {"binary_cross_entropy_with_logits",
       {{N, 4}, {N, 4}},
       [](In x) { return binary_cross_entropy_with_logits(x[0] * 8, abs(x[1])); }},
      {"binary_cross_entropy_with_pos_weight",
       {{N, 4}, constant({N, 4}), constant({4})},
       [](In x) {
         return binary_cross_entropy_with_logits(x[0], x[1] > 0, Reduction::kSum, x[2] + 2);
       }},
  };
}

}  // namespace coppice::test
