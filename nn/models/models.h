#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "nn/layers.h"
#include "nn/module.h"
#include "tensor/named_tensors.h"

// Every built-in model. Each turns images [N, channels, height, width] into logits [N, classes].
// These functions only declare a model: initialize() gives it values.
namespace coppice::nn {

// What a model needs to know of the data.
struct ModelSpec {
  int64_t channels;
  int64_t height;
  int64_t width;
  int64_t classes;
};

// LeNet-300-100: linear layers `fc1`, `fc2` and `fc3`, with ReLU between them.
std::unique_ptr<Module> lenet300(const ModelSpec& spec);

// The residual networks of He et al., "Deep Residual Learning for Image Recognition" (2016), with
// torchvision's names. They take images of any size.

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
  // In the first stage, a bottleneck's 3x3 convolution has this many groups of this many channels.
  int64_t groups = 1;
  int64_t width_per_group = 64;
};

inline constexpr std::array kResNetDepths = {18, 34, 50, 101, 152, 20, 32, 56, 110};

// The published network of one of those depths.
ResNetConfig resnet_config(int depth);
// ResNet-50 with bottlenecks twice as wide (Zagoruyko and Komodakis, 2016).
ResNetConfig wide_resnet50_2_config();
// ResNet-50 with bottlenecks in 32 groups (Xie et al., 2017).
ResNetConfig resnext50_32x4d_config();

std::unique_ptr<Module> resnet(const ModelSpec& spec, const ResNetConfig& config);

std::unique_ptr<Module> resnet20(const ModelSpec& spec);
std::unique_ptr<Module> resnet18(const ModelSpec& spec);
std::unique_ptr<Module> resnet50(const ModelSpec& spec);

// WRN-depth-widening of Zagoruyko and Komodakis, "Wide Residual Networks" (2016), for images of
// about 32 pixels. Its norms come before its convolutions, and it has no dropout. `depth` is 10,
// 16, 22 and so on.
std::unique_ptr<Module> wide_resnet(const ModelSpec& spec, int depth, int64_t widening);

// The network of Simonyan and Zisserman, "Very Deep Convolutional Networks for Large-Scale Image
// Recognition" (2015), with batch norms, and torchvision's names and initialisation.

struct VggConfig {
  int depth;  // 11, 13, 16 or 19.
  // For images of about 32 pixels: a global average and one linear layer, `classifier`, take the
  // place of the last max pool and the three linear layers.
  bool for_cifar = false;
  int64_t width = 64;  // Of the first convolution. Every other width is in proportion.
};

std::unique_ptr<Module> vgg_bn(const ModelSpec& spec, const VggConfig& config);

// The MobileNets of Sandler et al. (2018) and Howard et al. (2019), with torchvision's names and
// initialisation. They take images of any size.
std::unique_ptr<Module> mobilenet_v2(const ModelSpec& spec);
std::unique_ptr<Module> mobilenet_v3_small(const ModelSpec& spec);
std::unique_ptr<Module> mobilenet_v3_large(const ModelSpec& spec);

// The Vision Transformer of Dosovitskiy et al., "An Image is Worth 16x16 Words" (2021), with
// torchvision's names and initialisation. A model takes only the image size that it was made for.

struct VitConfig {
  int64_t patch;  // Its side must divide both sides of the image.
  int blocks;
  int64_t heads;
  int64_t width;
  int64_t mlp_width;
  double dropout = 0;
};

// Attention and then an MLP, each after a norm and around a shortcut, on [N, tokens, width].
class EncoderBlock : public Module {
 public:
  explicit EncoderBlock(const VitConfig& config);

  Variable forward(const Variable& input) override;
  bool is_block() const override { return true; }

 private:
  LayerNorm& attention_norm_;
  SelfAttention& attention_;
  Dropout& dropout_;
  LayerNorm& mlp_norm_;
  Sequential& mlp_;
};

std::unique_ptr<Module> vit(const ModelSpec& spec, const VitConfig& config);

// For images of 28 or 32 pixels: 6 blocks of width 128.
std::unique_ptr<Module> vit_mini_4(const ModelSpec& spec);
// The tiny and small sizes of Touvron et al.'s DeiT (2021).
std::unique_ptr<Module> vit_ti_16(const ModelSpec& spec);
std::unique_ptr<Module> vit_s_16(const ModelSpec& spec);
std::unique_ptr<Module> vit_b_16(const ModelSpec& spec);
std::unique_ptr<Module> vit_b_32(const ModelSpec& spec);
std::unique_ptr<Module> vit_l_16(const ModelSpec& spec);

// Renames the weights of a Vision Transformer from timm, from an old torchvision, or from Hugging
// Face's transformers, whose query, key and value it joins. Any other model's pass unchanged.
// `source` starts any InputError.
LazyTensors with_torchvision_names(const LazyTensors& stored, const std::string& source);

}  // namespace coppice::nn
