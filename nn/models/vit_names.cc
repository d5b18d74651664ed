#include <algorithm>
#include <span>
#include <string_view>

#include "base/text.h"
#include "nn/models/models.h"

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

std::span<const Rule> rules_for(const LazyTensors& stored) {
  const auto has = [&](std::string_view ending) {
    return std::ranges::any_of(stored,
                               [&](const auto& entry) { return entry.first.ends_with(ending); });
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

LazyTensor joined(const std::vector<LazyTensor>& parts) {
  Shape shape = parts[0].shape;
  shape[0] *= std::ssize(parts);
  return {parts[0].dtype, shape, [parts] {
            std::vector<Variable> tensors;
            tensors.reserve(parts.size());
            for (const LazyTensor& part : parts) tensors.emplace_back(part.get());
            return cat(tensors).value();
          }};
}

}  // namespace

LazyTensors with_torchvision_names(const LazyTensors& stored, const std::string& source) {
  const std::span<const Rule> rules = rules_for(stored);
  if (rules.empty()) return stored;
  std::map<std::string, std::vector<std::string>> origins;
  for (const auto& [name, tensor] : stored) origins[renamed(name, rules)].push_back(name);

  LazyTensors result;
  for (auto& [name, part_names] : origins) {
    if (name.starts_with("pooler.")) continue;  // A classifier does not use it.
    std::ranges::stable_sort(part_names, {}, place_in_projection);
    std::vector<LazyTensor> parts;
    for (const std::string& part_name : part_names) {
      const LazyTensor& part = parts.emplace_back(stored.at(part_name));
      if (parts.size() == 1 || (part.shape.rank() > 0 && part.shape == parts[0].shape)) continue;
      refuse_fmt("{}: {} cannot be joined into {}. They must have one shape.", source,
                 join(part_names, ", "), name);
    }
    result[name] = parts.size() == 1 ? parts[0] : joined(parts);
  }
  return result;
}

}  // namespace coppice::nn
