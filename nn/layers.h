#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "autograd/ops/ops.h"
#include "nn/module.h"

namespace coppice {
class NormPeers;
}  // namespace coppice

// Every layer. With the ops, that is all that a model needs. Names and initial values follow
// PyTorch.
namespace coppice::nn {

// Runs its layers in turn. They are named "0", "1" and so on.
class Sequential : public Module {
 public:
  // Builds a layer at the end: model.append<Linear>(784, 10).
  template <class Layer, class... Arguments>
  Layer& append(Arguments&&... arguments) {
    return append_as<Layer>(std::to_string(layers_.size()), std::forward<Arguments>(arguments)...);
  }

  // The same, under a name of your choice.
  template <class Layer, class... Arguments>
  Layer& append_as(std::string name, Arguments&&... arguments) {
    auto& layer = add<Layer>(std::move(name), std::forward<Arguments>(arguments)...);
    layers_.push_back(&layer);
    return layer;
  }

  Variable forward(const Variable& input) override {
    Variable x = input;
    for (Module* layer : layers_) x = (*layer)(x);
    return x;
  }

 private:
  std::vector<Module*> layers_;
};

struct LinearOptions {
  bool bias = true;
  // By default, PyTorch's.
  std::optional<Initializer> weight_initializer = {};
  std::optional<Initializer> bias_initializer = {};
};

// Turns [..., in] into [..., out], with a prunable `weight` [out, in] and a `bias` [out].
class Linear : public Module {
 public:
  Linear(int64_t in, int64_t out, const LinearOptions& options = {});

  Variable forward(const Variable& input) override;

  const Parameter& weight() const { return weight_; }

 private:
  Parameter weight_;
  std::optional<Parameter> bias_;
};

struct Conv2dOptions {
  Size2d stride = 1;
  Size2d padding = 0;
  Size2d dilation = 1;
  int64_t groups = 1;
  bool bias = true;
  // By default, PyTorch's.
  std::optional<Initializer> weight_initializer;
  std::optional<Initializer> bias_initializer;
};

// Has a prunable `weight` [out, in / groups, kH, kW] and a `bias` [out].
class Conv2d : public Module {
 public:
  Conv2d(int64_t in, int64_t out, Size2d kernel, const Conv2dOptions& options = {});

  Variable forward(const Variable& input) override;

  const Parameter& weight() const { return weight_; }

 private:
  ConvOptions options_;
  Parameter weight_;
  std::optional<Parameter> bias_;
  int64_t outputs_per_input_ = 0;  // Of a depthwise layer, whose groups go with its channels.
};

struct ConvTranspose2dOptions {
  Size2d stride = 1;
  Size2d padding = 0;
  Size2d output_padding = 0;
  Size2d dilation = 1;
  int64_t groups = 1;
  bool bias = true;
  // By default, PyTorch's.
  std::optional<Initializer> weight_initializer = {};
  std::optional<Initializer> bias_initializer = {};
};

// Has a prunable `weight` [in, out / groups, kH, kW] and a `bias` [out].
class ConvTranspose2d : public Module {
 public:
  ConvTranspose2d(int64_t in, int64_t out, Size2d kernel,
                  const ConvTranspose2dOptions& options = {});

  Variable forward(const Variable& input) override;

  const Parameter& weight() const { return weight_; }

 private:
  ConvTransposeOptions options_;
  Parameter weight_;
  std::optional<Parameter> bias_;
};

// Turns indices of any shape into rows of `weight` [rows, width], which is not pruned.
class Embedding : public Module {
 public:
  Embedding(int64_t rows, int64_t width)
      : weight_(add_parameter("weight", {{rows, width}, Initializer::normal(1)})) {}

  Variable forward(const Variable& indices) override { return embedding(indices, weight_); }

  const Parameter& weight() const { return weight_; }

 private:
  Parameter weight_;
};

// Multi-head self-attention over [N, tokens, width]. Its names and first values are those of
// PyTorch's MultiheadAttention: a prunable `in_proj_weight`, `in_proj_bias`, and `out_proj`.
class SelfAttention : public Module {
 public:
  SelfAttention(int64_t width, int64_t heads);

  Variable forward(const Variable& input) override { return attend(input, {}); }
  // forward(x, {.is_causal = true}). A bool mask is true where a query sees a key, which is the
  // opposite of MultiheadAttention's.
  Variable forward(const Variable& input, const AttentionOptions& options) {
    return as_layer([&] { return attend(input, options); });
  }

 private:
  Variable attend(const Variable& input, const AttentionOptions& options);

  int64_t head_width_ = 0;  // Unlike the number of heads, it outlasts resize().
  Parameter in_weight_;
  Parameter in_bias_;
  Linear& out_;
};

struct NormOptions {
  double momentum = 0.1;
  double epsilon = 1e-5;
};

// Has parameters `weight` and `bias`, and buffers `running_mean`, `running_var` and
// `num_batches_tracked`. A batch with fewer than two values per channel changes no buffer.
class BatchNorm : public Module {
 public:
  Variable forward(const Variable& input) override { return normalize(input, {}); }
  // forward(x, {.residual = r, .relu = true}) is relu(forward(x) + r), in one pass over memory.
  Variable forward(const Variable& input, const NormFusion& fusion) {
    return as_layer([&] { return normalize(input, fusion); });
  }

  // For dist::convert_to_sync_batch_norm(). Null makes it a plain batch norm again.
  void share_statistics_with(std::shared_ptr<NormPeers> peers) { peers_ = std::move(peers); }
  bool is_synchronous() const { return peers_ && is_training(); }

 protected:
  BatchNorm(int64_t channels, const NormOptions& options, bool takes_images);

 private:
  Variable normalize(const Variable& input, const NormFusion& fusion);

  NormOptions options_;
  bool takes_images_;
  Parameter weight_;
  Parameter bias_;
  Buffer running_mean_;
  Buffer running_variance_;
  Buffer batches_tracked_;
  std::shared_ptr<NormPeers> peers_;
};

// For [N, C] or [N, C, L].
class BatchNorm1d : public BatchNorm {
 public:
  explicit BatchNorm1d(int64_t channels, const NormOptions& options = {})
      : BatchNorm(channels, options, false) {}
};

// For [N, C, H, W].
class BatchNorm2d : public BatchNorm {
 public:
  explicit BatchNorm2d(int64_t channels, const NormOptions& options = {})
      : BatchNorm(channels, options, true) {}
};

// Normalises [..., width] along its last axis. Has a `weight` and a `bias`, both [width].
class LayerNorm : public Module {
 public:
  explicit LayerNorm(int64_t width, double epsilon = 1e-5)
      : epsilon_(epsilon),
        weight_(add_parameter("weight", {{width}, Initializer::constant(1)})),
        bias_(add_parameter("bias", {{width}, Initializer::constant(0)})) {}

  Variable forward(const Variable& input) override {
    return layer_norm(input, weight_, bias_, epsilon_);
  }

 private:
  double epsilon_;
  Parameter weight_;
  Parameter bias_;
};

// For [N, channels, ...]. Has a `weight` and a `bias`, both [channels]. Pruning channels removes
// whole groups.
class GroupNorm : public Module {
 public:
  GroupNorm(int64_t groups, int64_t channels, double epsilon = 1e-5);

  Variable forward(const Variable& input) override;

 private:
  int64_t group_width_ = 0;  // Unlike the number of groups, it outlasts resize().
  double epsilon_;
  Parameter weight_;
  Parameter bias_;
};

using coppice::PoolOptions;

// max_pool2d() as a layer.
class MaxPool2d : public Module {
 public:
  explicit MaxPool2d(Size2d window, const PoolOptions& options = {})
      : window_(window), options_(options) {}

  Variable forward(const Variable& input) override { return max_pool2d(input, window_, options_); }

 private:
  Size2d window_;
  PoolOptions options_;
};

// avg_pool2d() as a layer.
class AvgPool2d : public Module {
 public:
  explicit AvgPool2d(Size2d window, const PoolOptions& options = {})
      : window_(window), options_(options) {}

  Variable forward(const Variable& input) override { return avg_pool2d(input, window_, options_); }

 private:
  Size2d window_;
  PoolOptions options_;
};

// Turns [N, C, H, W] into [N, C].
class GlobalAvgPool2d : public Module {
 public:
  Variable forward(const Variable& input) override { return global_avg_pool2d(input); }
};

// interpolate() as a layer.
class Upsample : public Module {
 public:
  explicit Upsample(const InterpolateOptions& options) : options_(options) {}

  Variable forward(const Variable& input) override { return interpolate(input, options_); }

 private:
  InterpolateOptions options_;
};

// pad() as a layer, for PyTorch's ZeroPad2d, ReflectionPad2d and the like.
class Pad : public Module {
 public:
  explicit Pad(const Shape& padding, PadMode mode = PadMode::kConstant, double value = 0)
      : padding_(padding), mode_(mode), value_(value) {}

  Variable forward(const Variable& input) override { return pad(input, padding_, mode_, value_); }

 private:
  Shape padding_;
  PadMode mode_;
  double value_;
};

// Each applies the op of its name to every element, and has no parameters.
class ReLU : public Module {
 public:
  Variable forward(const Variable& input) override { return relu(input); }
};

class GELU : public Module {
 public:
  Variable forward(const Variable& input) override { return gelu(input); }
};

class ReLU6 : public Module {
 public:
  Variable forward(const Variable& input) override { return relu6(input); }
};

class SiLU : public Module {
 public:
  Variable forward(const Variable& input) override { return silu(input); }
};

class Hardswish : public Module {
 public:
  Variable forward(const Variable& input) override { return hardswish(input); }
};

class Hardsigmoid : public Module {
 public:
  Variable forward(const Variable& input) override { return hardsigmoid(input); }
};

class LeakyReLU : public Module {
 public:
  explicit LeakyReLU(double negative_slope = 0.01) : negative_slope_(negative_slope) {}

  Variable forward(const Variable& input) override { return leaky_relu(input, negative_slope_); }

 private:
  double negative_slope_;
};

// Does nothing in eval mode. Its numbers follow the seed given to initialize().
class Dropout : public Module {
 public:
  explicit Dropout(double probability = 0.5) : probability_(probability) {}

  Variable forward(const Variable& input) override {
    return is_training() ? dropout(input, probability_, path()) : input;
  }

 private:
  double probability_;
};

// Turns [N, ...] into [N, features], in PyTorch's order whatever the layout.
class Flatten : public Module {
 public:
  Variable forward(const Variable& input) override { return flatten(input, 1); }
};

}  // namespace coppice::nn
