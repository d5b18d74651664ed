#include "nn/models/vit_names.h"

#include <algorithm>
#include <span>
#include <string_view>

#include "autograd/ops/shaping.h"
#include "base/error.h"

namespace coppice::nn {
namespace {

// In a name, `from` becomes `to`. Rules apply in order, each once.
struct Rule {
  std::string_view from;
  std::string_view to;
};

constexpr Rule kOldTorchvision[] = {{".mlp.linear_1.", ".mlp.0."}, {".mlp.linear_2.", ".mlp.3."}};

constexpr Rule kTimm[] = {
    {"cls_token", "class_token"},
    {"pos_embed", "encoder.pos_embedding"},
    {"patch_embed.proj.", "conv_proj."},
    {"blocks.", "encoder.layers.encoder_layer_"},
    {".norm1.", ".ln_1."},
    {".norm2.", ".ln_2."},
    {".attn.qkv.", ".self_attention.in_proj_"},
    {".attn.proj.", ".self_attention.out_proj."},
    {".mlp.fc1.", ".mlp.0."},
    {".mlp.fc2.", ".mlp.3."},
    {"norm.", "encoder.ln."},
    {"head.", "heads.head."},
};

constexpr Rule kTransformers[] = {
    {"vit.", ""},
    {"embeddings.cls_token", "class_token"},
    {"embeddings.position_embeddings", "encoder.pos_embedding"},
    {"embeddings.patch_embeddings.projection.", "conv_proj."},
    {"encoder.layer.", "encoder.layers.encoder_layer_"},
    {".layernorm_before.", ".ln_1."},
    {".layernorm_after.", ".ln_2."},
    {".attention.attention.query.", ".self_attention.in_proj_"},
    {".attention.attention.key.", ".self_attention.in_proj_"},
    {".attention.attention.value.", ".self_attention.in_proj_"},
    {".attention.output.dense.", ".self_attention.out_proj."},
    {".intermediate.dense.", ".mlp.0."},
    {".output.dense.", ".mlp.3."},
    {"layernorm.", "encoder.ln."},
    {"classifier.", "heads.head."},
};

std::span<const Rule> rules_for(const std::vector<std::string>& names) {
  const auto has = [&](std::string_view ending) {
    return std::ranges::any_of(names, [&](const auto& name) { return name.ends_with(ending); });
  };
  if (has("embeddings.cls_token")) return kTransformers;
  if (has("cls_token") && has("blocks.0.attn.qkv.weight")) return kTimm;
  if (has("encoder_layer_0.mlp.linear_1.weight")) return kOldTorchvision;
  return {};
}

std::string renamed(std::string name, std::span<const Rule> rules) {
  for (const Rule& rule : rules) {
    const size_t at = name.find(rule.from);
    if (at != std::string::npos) name.replace(at, rule.from.size(), rule.to);
  }
  return name;
}

int place_in_projection(const std::string& name) {
  if (name.find(".query.") != std::string::npos) return 0;
  return name.find(".key.") != std::string::npos ? 1 : 2;
}

}  // namespace

WeightSources weight_sources(const std::vector<std::string>& stored_names) {
  const std::span<const Rule> rules = rules_for(stored_names);
  WeightSources sources;
  for (const std::string& stored : stored_names) {
    const std::string name = renamed(stored, rules);
    // A classifier does not use transformers' pooler.
    if (rules.empty() || !name.starts_with("pooler.")) sources[name].push_back(stored);
  }
  for (auto& [name, parts] : sources) std::ranges::stable_sort(parts, {}, place_in_projection);
  return sources;
}

NamedTensors with_torchvision_names(const NamedTensors& stored, const std::string& source) {
  std::vector<std::string> names;
  for (const auto& [name, tensor] : stored) names.push_back(name);
  NamedTensors result;
  for (const auto& [name, parts] : weight_sources(names)) {
    std::vector<Variable> tensors;
    for (const std::string& part : parts) {
      tensors.emplace_back(stored.at(part));
      if (parts.size() > 1 &&
          (tensors[0].rank() == 0 || tensors.back().shape() != tensors[0].shape())) {
        refuse_input(source, ": ", join(parts, ", "), " cannot be joined into ", name,
                     ". They must have one shape.");
      }
    }
    result[name] = (parts.size() == 1 ? tensors[0] : cat(tensors)).value();
  }
  return result;
}

}  // namespace coppice::nn
