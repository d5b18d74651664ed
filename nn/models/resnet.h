#pragma once

#include <array>
#include <memory>
#include <vector>

#include "nn/models/model_spec.h"
#include "nn/module.h"

// The residual networks of He et al., "Deep Residual Learning for Image Recognition" (2016), with
// torchvision's names. They take images of any size.
namespace coppice::nn {

struct ResNetConfig {
  enum class Family {
    // A 3x3 stem of width 16, and the default initialisation of each layer.
    kCifar,
    // A 7x7 stem of width 64 that quarters the image, and torchvision's initialisation.
    kImageNet,
  };
  enum class Block { kBasic, kBottleneck };

  Family family;
  Block block;
  // Each stage after the first halves the image and doubles the width.
  std::vector<int> blocks_per_stage;
  // For images of about 32 pixels: the ImageNet family starts with a 3x3 convolution instead, and
  // does not shrink the image.
  bool small_stem = false;
};

inline constexpr std::array kResNetDepths = {18, 34, 50, 101, 152, 20, 32, 56, 110};

// The published network of one of those depths.
ResNetConfig resnet_config(int depth);

// These only declare the model: initialize() gives it values.
std::unique_ptr<Module> resnet(const ModelSpec& spec, const ResNetConfig& config);

std::unique_ptr<Module> resnet20(const ModelSpec& spec);
std::unique_ptr<Module> resnet18(const ModelSpec& spec);
std::unique_ptr<Module> resnet50(const ModelSpec& spec);

}  // namespace coppice::nn
