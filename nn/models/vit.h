#pragma once

#include <cstdint>
#include <memory>

#include "nn/layers/attention.h"
#include "nn/layers/dropout.h"
#include "nn/layers/layer_norm.h"
#include "nn/layers/sequential.h"
#include "nn/models/model_spec.h"

// The Vision Transformer of Dosovitskiy et al., "An Image is Worth 16x16 Words" (2021), with
// torchvision's names and initialisation. A model takes only the image size that it was made for.
namespace coppice::nn {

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

// It only declares the model: initialize() gives it values.
std::unique_ptr<Module> vit(const ModelSpec& spec, const VitConfig& config);

// For images of 28 or 32 pixels: 6 blocks of width 128.
std::unique_ptr<Module> vit_mini_4(const ModelSpec& spec);
// The tiny and small sizes of Touvron et al.'s DeiT (2021).
std::unique_ptr<Module> vit_ti_16(const ModelSpec& spec);
std::unique_ptr<Module> vit_s_16(const ModelSpec& spec);
std::unique_ptr<Module> vit_b_16(const ModelSpec& spec);
std::unique_ptr<Module> vit_b_32(const ModelSpec& spec);
std::unique_ptr<Module> vit_l_16(const ModelSpec& spec);

}  // namespace coppice::nn
