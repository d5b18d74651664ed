#include <cmath>
#include <string>

#include "base/text.h"
#include "nn/models/models.h"

namespace coppice::nn {
namespace {

using Block = ResNetConfig::Block;
using Family = ResNetConfig::Family;

struct ConvShape {
  int64_t in;
  int64_t out;
  int64_t kernel;
  int64_t stride = 1;
  int64_t groups = 1;
};

// A convolution, and the norm that follows it.
struct ConvNorm {
  Variable operator()(const Variable& x, const NormFusion& fusion = {}) const {
    return norm.forward(conv(x), fusion);
  }

  Conv2d& conv;
  BatchNorm2d& norm;
};

// A module that holds such pairs.
class ConvNormOwner : public Module {
 protected:
  Conv2d& add_conv(const std::string& name, const ConvShape& shape, Family family) {
    Conv2dOptions options{
        .stride = shape.stride, .padding = shape.kernel / 2, .groups = shape.groups, .bias = false};
    if (family == Family::kImageNet) {
      const auto fan_out = static_cast<double>(shape.out * shape.kernel * shape.kernel);
      options.weight_initializer = Initializer::normal(std::sqrt(2 / fan_out));
    }
    return add<Conv2d>(name, shape.in, shape.out, shape.kernel, options);
  }

  ConvNorm add_pair(const std::string& conv_name, const std::string& norm_name,
                    const ConvShape& shape, Family family) {
    return {add_conv(conv_name, shape, family), add<BatchNorm2d>(norm_name, shape.out)};
  }
};

// The shortcut of a block that changes the shape.
class Downsample : public ConvNormOwner {
 public:
  Downsample(const ConvShape& shape, Family family) : pair_(add_pair("0", "1", shape, family)) {}

  Variable forward(const Variable& input) override { return pair_(input); }

 private:
  ConvNorm pair_;
};

// relu(branch(x) + shortcut(x)), where the branch is a chain of convolutions.
class ResidualBlock : public ConvNormOwner {
 public:
  ResidualBlock(const std::vector<ConvShape>& branch, Family family) {
    ConvShape shortcut{.in = branch.front().in, .out = branch.back().out, .kernel = 1};
    for (const ConvShape& shape : branch) {
      const std::string number = std::to_string(branch_.size() + 1);
      branch_.push_back(add_pair("conv" + number, "bn" + number, shape, family));
      shortcut.stride *= shape.stride;
    }
    if (shortcut.stride != 1 || shortcut.in != shortcut.out) {
      downsample_ = &add<Downsample>("downsample", shortcut, family);
    }
  }

  Variable forward(const Variable& input) override {
    Variable x = input;
    for (size_t i = 0; i + 1 < branch_.size(); ++i) x = branch_[i](x, {.relu = true});
    const Variable shortcut = downsample_ != nullptr ? (*downsample_)(input) : input;
    return branch_.back()(x, {.residual = shortcut, .relu = true});
  }
  bool is_block() const override { return true; }

 private:
  std::vector<ConvNorm> branch_;
  Downsample* downsample_ = nullptr;
};

std::vector<ConvShape> branch_of(const ResNetConfig& config, int64_t in, int64_t width,
                                 int64_t stride) {
  if (config.block == Block::kBasic) return {{in, width, 3, stride}, {width, width, 3}};
  const int64_t inner = width * config.width_per_group / 64 * config.groups;
  // As in torchvision, the 3x3 convolution takes the stride; in the paper, the first one does.
  return {{in, inner, 1}, {inner, inner, 3, stride, config.groups}, {inner, 4 * width, 1}};
}

ConvShape stem_of(const ResNetConfig& config, int64_t channels) {
  if (config.family == Family::kCifar) return {channels, 16, 3};
  return config.small_stem ? ConvShape{channels, 64, 3} : ConvShape{channels, 64, 7, 2};
}

class ResNet : public ConvNormOwner {
 public:
  ResNet(const ModelSpec& spec, const ResNetConfig& config)
      : pools_stem_(config.family == Family::kImageNet && !config.small_stem),
        stem_(add_pair("conv1", "bn1", stem_of(config, spec.channels), config.family)) {
    int64_t width = stem_of(config, spec.channels).out;
    int64_t channels = width;
    for (const int blocks : config.blocks_per_stage) {
      auto& stage = add<Sequential>("layer" + std::to_string(stages_.size() + 1));
      for (int block = 0; block < blocks; ++block) {
        const int64_t stride = block == 0 && !stages_.empty() ? 2 : 1;
        const std::vector<ConvShape> branch = branch_of(config, channels, width, stride);
        stage.append<ResidualBlock>(branch, config.family);
        channels = branch.back().out;
      }
      stages_.push_back(&stage);
      width *= 2;
    }
    fc_ = &add<Linear>("fc", channels, spec.classes);
  }

  Variable forward(const Variable& images) override {
    Variable x = stem_(images, {.relu = true});
    if (pools_stem_) x = max_pool2d(x, 3, {.stride = 2, .padding = 1});
    for (Sequential* stage : stages_) x = (*stage)(x);
    return (*fc_)(global_avg_pool2d(x));
  }

 private:
  bool pools_stem_;
  ConvNorm stem_;
  std::vector<Sequential*> stages_;
  Linear* fc_ = nullptr;
};

// branch(x) + x, with a norm and a ReLU before each convolution, and none after the sum.
class PreActivationBlock : public ConvNormOwner {
 public:
  PreActivationBlock(int64_t in, int64_t out, int64_t stride)
      : bn1_(add<BatchNorm2d>("bn1", in)),
        middle_(add_pair("conv1", "bn2", {in, out, 3, stride}, Family::kImageNet)),
        conv2_(add_conv("conv2", {out, out, 3}, Family::kImageNet)) {
    if (stride != 1 || in != out) {
      downsample_ = &add_conv("downsample", {in, out, 1, stride}, Family::kImageNet);
    }
  }

  Variable forward(const Variable& input) override {
    const Variable x = bn1_.forward(input, {.relu = true});
    const Variable branch = conv2_(middle_(x, {.relu = true}));
    return branch + (downsample_ != nullptr ? (*downsample_)(x) : input);
  }
  bool is_block() const override { return true; }

 private:
  BatchNorm2d& bn1_;
  ConvNorm middle_;
  Conv2d& conv2_;
  Conv2d* downsample_ = nullptr;
};

class WideResNet : public ConvNormOwner {
 public:
  WideResNet(const ModelSpec& spec, int blocks, int64_t widening) {
    int64_t channels = 16;
    layers_.push_back(&add_conv("conv1", {spec.channels, channels, 3}, Family::kImageNet));
    for (const int number : {1, 2, 3}) {
      auto& stage = add<Sequential>("layer" + std::to_string(number));
      const int64_t width = widening * (8 << number);
      for (int block = 0; block < blocks; ++block) {
        stage.append<PreActivationBlock>(channels, width, block == 0 && number > 1 ? 2 : 1);
        channels = width;
      }
      layers_.push_back(&stage);
    }
    norm_ = &add<BatchNorm2d>("bn", channels);
    fc_ = &add<Linear>("fc", channels, spec.classes);
  }

  Variable forward(const Variable& images) override {
    Variable x = images;
    for (Module* layer : layers_) x = (*layer)(x);
    return (*fc_)(global_avg_pool2d(norm_->forward(x, {.relu = true})));
  }

 private:
  std::vector<Module*> layers_;
  BatchNorm2d* norm_ = nullptr;
  Linear* fc_ = nullptr;
};

}  // namespace

std::unique_ptr<Module> resnet(const ModelSpec& spec, const ResNetConfig& config) {
  if (config.block == Block::kBasic && (config.groups != 1 || config.width_per_group != 64)) {
    fail("resnet: groups and width_per_group are for bottlenecks");
  }
  return std::make_unique<ResNet>(spec, config);
}

ResNetConfig resnet_config(int depth) {
  switch (depth) {
    case 18: return {Family::kImageNet, Block::kBasic, {2, 2, 2, 2}};
    case 34: return {Family::kImageNet, Block::kBasic, {3, 4, 6, 3}};
    case 50: return {Family::kImageNet, Block::kBottleneck, {3, 4, 6, 3}};
    case 101: return {Family::kImageNet, Block::kBottleneck, {3, 4, 23, 3}};
    case 152: return {Family::kImageNet, Block::kBottleneck, {3, 8, 36, 3}};
    case 20:
    case 32:
    case 56:
    case 110: return {Family::kCifar, Block::kBasic, std::vector<int>(3, (depth - 2) / 6)};
    default: fail_fmt("resnet_config: no ResNet of depth {} is published", depth);
  }
}

ResNetConfig wide_resnet50_2_config() {
  ResNetConfig config = resnet_config(50);
  config.width_per_group = 128;
  return config;
}

ResNetConfig resnext50_32x4d_config() {
  ResNetConfig config = resnet_config(50);
  config.groups = 32;
  config.width_per_group = 4;
  return config;
}

std::unique_ptr<Module> resnet20(const ModelSpec& spec) { return resnet(spec, resnet_config(20)); }

std::unique_ptr<Module> resnet18(const ModelSpec& spec) { return resnet(spec, resnet_config(18)); }

std::unique_ptr<Module> resnet50(const ModelSpec& spec) { return resnet(spec, resnet_config(50)); }

std::unique_ptr<Module> wide_resnet(const ModelSpec& spec, int depth, int64_t widening) {
  if (depth < 10 || depth % 6 != 4) {
    fail_fmt("wide_resnet: the depth must be 10, 16, 22 and so on, not {}", depth);
  }
  return std::make_unique<WideResNet>(spec, (depth - 4) / 6, widening);
}

}  // namespace coppice::nn
