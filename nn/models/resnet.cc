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
};

// Every convolution in a ResNet is followed by a norm.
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
  ConvNorm add_pair(const std::string& conv_name, const std::string& norm_name,
                    const ConvShape& shape, Family family) {
    Conv2dOptions options{.stride = shape.stride, .padding = shape.kernel / 2, .bias = false};
    if (family == Family::kImageNet) {
      const auto fan_out = static_cast<double>(shape.out * shape.kernel * shape.kernel);
      options.weight_initializer = Initializer::normal(std::sqrt(2 / fan_out));
    }
    return {add<Conv2d>(conv_name, shape.in, shape.out, shape.kernel, options),
            add<BatchNorm2d>(norm_name, shape.out)};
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

std::vector<ConvShape> branch_of(Block block, int64_t in, int64_t width, int64_t stride) {
  if (block == Block::kBasic) return {{in, width, 3, stride}, {width, width, 3}};
  // As in torchvision, the 3x3 convolution takes the stride; in the paper, the first one does.
  return {{in, width, 1}, {width, width, 3, stride}, {width, 4 * width, 1}};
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
        const std::vector<ConvShape> branch = branch_of(config.block, channels, width, stride);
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

}  // namespace

std::unique_ptr<Module> resnet(const ModelSpec& spec, const ResNetConfig& config) {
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

std::unique_ptr<Module> resnet20(const ModelSpec& spec) { return resnet(spec, resnet_config(20)); }

std::unique_ptr<Module> resnet18(const ModelSpec& spec) { return resnet(spec, resnet_config(18)); }

std::unique_ptr<Module> resnet50(const ModelSpec& spec) { return resnet(spec, resnet_config(50)); }

}  // namespace coppice::nn
