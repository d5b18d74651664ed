#include <cmath>
#include <string>
#include <vector>

#include "base/text.h"
#include "nn/models/models.h"

namespace coppice::nn {
namespace {

constexpr double kNormEpsilon = 1e-6;

void append_linear(Sequential& mlp, int64_t in, int64_t out) {
  mlp.append<Linear>(in, out,
                     LinearOptions{.weight_initializer = Initializer::xavier(in, out),
                                   .bias_initializer = Initializer::normal(1e-6)});
}

// Turns tokens [N, tokens, width] into the features of the first one, [N, width].
class Encoder : public Module {
 public:
  Encoder(int64_t tokens, const VitConfig& config)
      : positions_(
            add_parameter("pos_embedding", {{1, tokens, config.width}, Initializer::normal(0.02)})),
        dropout_(add<Dropout>("dropout", config.dropout)),
        blocks_(add<Sequential>("layers")),
        norm_(add<LayerNorm>("ln", config.width, kNormEpsilon)) {
    for (int i = 0; i < config.blocks; ++i) {
      blocks_.append_as<EncoderBlock>(fmt::format("encoder_layer_{}", i), config);
    }
  }

  Variable forward(const Variable& tokens) override {
    return norm_(select(blocks_(dropout_(tokens + positions_)), 1, 0));
  }

 private:
  Parameter positions_;
  Dropout& dropout_;
  Sequential& blocks_;
  LayerNorm& norm_;
};

Conv2dOptions patch_options(const ModelSpec& spec, int64_t patch) {
  // torchvision cuts this distribution off at 2, which is 8 deviations or more for these models.
  const auto fan_in = static_cast<double>(spec.channels * patch * patch);
  return {.stride = patch,
          .weight_initializer = Initializer::normal(std::sqrt(1 / fan_in)),
          .bias_initializer = Initializer::constant(0)};
}

class VisionTransformer : public Module {
 public:
  VisionTransformer(const ModelSpec& spec, const VitConfig& config)
      : spec_(spec),
        class_token_(
            add_parameter("class_token", {{1, 1, config.width}, Initializer::constant(0)})),
        patches_(add<Conv2d>("conv_proj", spec.channels, config.width, config.patch,
                             patch_options(spec, config.patch))),
        encoder_(add<Encoder>(
            "encoder", 1 + (spec.height / config.patch) * (spec.width / config.patch), config)),
        heads_(add<Sequential>("heads")) {
    heads_.append_as<Linear>("head", config.width, spec.classes,
                             LinearOptions{.weight_initializer = Initializer::constant(0),
                                           .bias_initializer = Initializer::constant(0)});
  }

  Variable forward(const Variable& images) override {
    if (images.rank() != 4 || images.size(2) != spec_.height || images.size(3) != spec_.width) {
      fail_fmt("vit: this model takes images [N, {}, {}, {}], not {}", spec_.channels, spec_.height,
               spec_.width, images.shape());
    }
    // Channels-last pixels are tokens already, so nothing is moved.
    const Variable patches = flatten(permute(patches_(images), {0, 2, 3, 1}), 1, 2);
    const Variable first = expand(class_token_, {patches.size(0), 1, patches.size(2)});
    return heads_(encoder_(cat({first, patches}, 1)));
  }

 private:
  ModelSpec spec_;
  Parameter class_token_;
  Conv2d& patches_;
  Encoder& encoder_;
  Sequential& heads_;
};

}  // namespace

EncoderBlock::EncoderBlock(const VitConfig& config)
    : attention_norm_(add<LayerNorm>("ln_1", config.width, kNormEpsilon)),
      attention_(add<SelfAttention>("self_attention", config.width, config.heads)),
      dropout_(add<Dropout>("dropout", config.dropout)),
      mlp_norm_(add<LayerNorm>("ln_2", config.width, kNormEpsilon)),
      mlp_(add<Sequential>("mlp")) {
  append_linear(mlp_, config.width, config.mlp_width);
  mlp_.append<GELU>();
  mlp_.append<Dropout>(config.dropout);
  append_linear(mlp_, config.mlp_width, config.width);
  mlp_.append<Dropout>(config.dropout);
}

Variable EncoderBlock::forward(const Variable& input) {
  const Variable x = input + dropout_(attention_(attention_norm_(input)));
  return x + mlp_(mlp_norm_(x));
}

std::unique_ptr<Module> vit(const ModelSpec& spec, const VitConfig& config) {
  if (config.patch < 1 || spec.height % config.patch != 0 || spec.width % config.patch != 0) {
    refuse_fmt(
        "vit: images of {} x {} cannot be cut into patches of {} x {}. Crop them to a multiple of "
        "that, or choose a model with other patches, such as vit_mini_4.",
        spec.height, spec.width, config.patch, config.patch);
  }
  return std::make_unique<VisionTransformer>(spec, config);
}

std::unique_ptr<Module> vit_mini_4(const ModelSpec& spec) { return vit(spec, {4, 6, 4, 128, 256}); }

std::unique_ptr<Module> vit_ti_16(const ModelSpec& spec) {
  return vit(spec, {16, 12, 3, 192, 768});
}

std::unique_ptr<Module> vit_s_16(const ModelSpec& spec) {
  return vit(spec, {16, 12, 6, 384, 1536});
}

std::unique_ptr<Module> vit_b_16(const ModelSpec& spec) {
  return vit(spec, {16, 12, 12, 768, 3072});
}

std::unique_ptr<Module> vit_b_32(const ModelSpec& spec) {
  return vit(spec, {32, 12, 12, 768, 3072});
}

std::unique_ptr<Module> vit_l_16(const ModelSpec& spec) {
  return vit(spec, {16, 24, 16, 1024, 4096});
}

}  // namespace coppice::nn
