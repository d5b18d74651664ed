#include "nn/layers.h"

#include <algorithm>

#include "autograd/ops/sync_batch_norm.h"
#include "base/text.h"

namespace coppice::nn {
namespace {

Initializer default_initializer(const Shape& weight) {
  return Initializer::for_fan_in(weight.count() / weight[0]);
}

// [first, second / groups, kH, kW]
template <class Options>
Parameter make_weight(const char* layer, int64_t first, int64_t second, Size2d kernel,
                      const Options& options) {
  const int64_t groups = options.groups;
  if (std::min({first, second, kernel.height, kernel.width, groups}) < 1) {
    fail_fmt("{}: channels, kernel size and groups must be at least 1", layer);
  }
  if (first % groups != 0 || second % groups != 0) {
    fail_fmt("{}: {} and {} channels cannot both be cut into {} groups", layer, second, first,
             groups);
  }
  const Shape shape{first, second / groups, kernel.height, kernel.width};
  return {shape, options.weight_initializer.value_or(default_initializer(shape)), Prunable::kYes};
}

}  // namespace

Linear::Linear(int64_t in, int64_t out, const LinearOptions& options)
    : weight_(
          add_parameter("weight", {{out, in},
                                   options.weight_initializer.value_or(Initializer::for_fan_in(in)),
                                   Prunable::kYes})) {
  if (in < 0 || out < 0) fail_fmt("Linear: it cannot turn {} features into {}", in, out);
  if (!options.bias) return;
  bias_ = add_parameter("bias",
                        {{out}, options.bias_initializer.value_or(Initializer::for_fan_in(in))});
}

Variable Linear::forward(const Variable& input) {
  return bias_ ? linear(input, weight_, *bias_) : linear(input, weight_);
}

Conv2d::Conv2d(int64_t in, int64_t out, Size2d kernel, const Conv2dOptions& options)
    : options_{options.stride, options.padding, options.dilation, options.groups},
      weight_(add_parameter("weight", make_weight("Conv2d", out, in, kernel, options))) {
  if (options.groups == in && in > 1) outputs_per_input_ = out / in;
  if (!options.bias) return;
  bias_ = add_parameter(
      "bias", {{out}, options.bias_initializer.value_or(default_initializer(weight_.shape()))});
}

Variable Conv2d::forward(const Variable& input) {
  ConvOptions options = options_;
  if (outputs_per_input_ > 0) options.groups = weight_.shape()[0] / outputs_per_input_;
  return conv2d(input, weight_, bias_ ? Variable(*bias_) : Variable(), options);
}

ConvTranspose2d::ConvTranspose2d(int64_t in, int64_t out, Size2d kernel,
                                 const ConvTranspose2dOptions& options)
    : options_{options.stride, options.padding, options.output_padding, options.dilation,
               options.groups},
      weight_(add_parameter("weight", make_weight("ConvTranspose2d", in, out, kernel, options))) {
  if (!options.bias) return;
  bias_ = add_parameter(
      "bias", {{out}, options.bias_initializer.value_or(default_initializer(weight_.shape()))});
}

Variable ConvTranspose2d::forward(const Variable& input) {
  return conv_transpose2d(input, weight_, bias_ ? Variable(*bias_) : Variable(), options_);
}

SelfAttention::SelfAttention(int64_t width, int64_t heads)
    : in_weight_(add_parameter(
          "in_proj_weight",
          {{3 * width, width}, Initializer::xavier(width, 3 * width), Prunable::kYes})),
      in_bias_(add_parameter("in_proj_bias", {{3 * width}, Initializer::constant(0)})),
      out_(add<Linear>("out_proj", width, width,
                       LinearOptions{.bias_initializer = Initializer::constant(0)})) {
  if (width < 1 || heads < 1 || width % heads != 0) {
    fail_fmt("SelfAttention: a width of {} cannot be cut into {} heads", width, heads);
  }
  head_width_ = width / heads;
}

Variable SelfAttention::attend(const Variable& input, const AttentionOptions& options) {
  const int64_t heads = in_weight_.shape()[0] / (3 * head_width_);
  return out_(self_attention(linear(input, in_weight_, in_bias_), heads, options));
}

BatchNorm::BatchNorm(int64_t channels, const NormOptions& options, bool takes_images)
    : options_(options),
      takes_images_(takes_images),
      weight_(add_parameter("weight", {{channels}, Initializer::constant(1)})),
      bias_(add_parameter("bias", {{channels}, Initializer::constant(0)})),
      running_mean_(add_buffer("running_mean", {channels}, 0)),
      running_variance_(add_buffer("running_var", {channels}, 1)),
      batches_tracked_(add_buffer("num_batches_tracked", {}, 0, DType::kInt64)) {}

Variable BatchNorm::normalize(const Variable& input, const NormFusion& fusion) {
  if (takes_images_ != (input.rank() == 4)) {
    fail_fmt("{}: the input must be {}, not {}", takes_images_ ? "BatchNorm2d" : "BatchNorm1d",
             takes_images_ ? "[N, C, H, W]" : "[N, C] or [N, C, L]", input.shape());
  }
  const RunningStatistics running{running_mean_.value(), running_variance_.value(),
                                  batches_tracked_.value()};
  const BatchNormOptions options{is_training(), options_.momentum, options_.epsilon, fusion};
  if (!is_synchronous()) return batch_norm(input, weight_, bias_, running, options);
  return sync_batch_norm(input, weight_, bias_, running, options,
                         {peers_, "SyncBatchNorm " + path().substr(0, path().size() - 1)});
}

GroupNorm::GroupNorm(int64_t groups, int64_t channels, double epsilon)
    : epsilon_(epsilon),
      weight_(add_parameter("weight", {{channels}, Initializer::constant(1)})),
      bias_(add_parameter("bias", {{channels}, Initializer::constant(0)})) {
  if (channels < 1 || groups < 1 || channels % groups != 0) {
    fail_fmt("GroupNorm: {} channels cannot be cut into {} groups", channels, groups);
  }
  group_width_ = channels / groups;
}

Variable GroupNorm::forward(const Variable& input) {
  return group_norm(input, weight_.shape()[0] / group_width_, weight_, bias_, epsilon_);
}

}  // namespace coppice::nn
