#include "nn/models/foreign_names.h"

#include <algorithm>
#include <optional>

#include "base/text.h"
#include "nn/models/models.h"

namespace coppice::nn {
namespace {

using Rules = std::vector<Naming::Rule>;

constexpr const char* kBlock = "encoder.layers.encoder_layer_#.";
constexpr const char* kProjection = "self_attention.in_proj_";

// `rules`, and those `within` a module that they and we name so.
Rules with_module(Rules rules, const Naming::Rule& module, const Rules& within) {
  for (const auto& [theirs, ours] : within)
    rules.push_back({module.theirs + theirs, module.ours + ours});
  return rules;
}

Rules timm_vit() {
  return with_module({{"cls_token", "class_token"},
                      {"pos_embed", "encoder.pos_embedding"},
                      {"patch_embed.proj.", "conv_proj."},
                      {"norm.", "encoder.ln."},
                      {"head.", "heads.head."}},
                     {"blocks.#.", kBlock},
                     {{"norm1.", "ln_1."},
                      {"norm2.", "ln_2."},
                      {"attn.qkv.", kProjection},
                      {"attn.proj.", "self_attention.out_proj."},
                      {"mlp.fc1.", "mlp.0."},
                      {"mlp.fc2.", "mlp.3."}});
}

Rules timm_vgg() {
  return {{"pre_logits.fc1.", "classifier.0."},
          {"pre_logits.fc2.", "classifier.3."},
          {"head.fc.", "classifier.6."}};
}

// timm's VGGs have convolutions of this size where we have linear layers. 0 for any other tensor.
int64_t kernel_of(const std::string& theirs) {
  return theirs == "pre_logits.fc1.weight" ? 7 : (theirs == "pre_logits.fc2.weight" ? 1 : 0);
}

LazyTensor reshaped(const LazyTensor& tensor, const Shape& shape) {
  if (shape.count() != tensor.shape.count()) return tensor;  // Loading says what does not fit.
  return {tensor.dtype, shape, [=] { return tensor.get().contiguous().reshape(shape); }};
}

Rules timm_mobilenet_v2() {
  Rules rules =
      with_module({{"conv_stem.", "features.0.0."},
                   {"bn1.", "features.0.1."},
                   {"conv_head.", "features.18.0."},
                   {"bn2.", "features.18.1."},
                   {"classifier.", "classifier.1."}},
                  {"blocks.0.0.", "features.1.conv."},
                  {{"conv_dw.", "0.0."}, {"bn1.", "0.1."}, {"conv_pw.", "1."}, {"bn2.", "2."}});
  int stage = 0;
  int place = 1;
  for (const int blocks : {2, 3, 4, 3, 3, 1}) {
    ++stage;
    for (int block = 0; block < blocks; ++block) {
      rules = with_module(
          rules,
          {fmt::format("blocks.{}.{}.", stage, block), fmt::format("features.{}.conv.", ++place)},
          {{"conv_pw.", "0.0."},
           {"bn1.", "0.1."},
           {"conv_dw.", "1.0."},
           {"bn2.", "1.1."},
           {"conv_pwl.", "2."},
           {"bn3.", "3."}});
    }
  }
  return rules;
}

Rules transformers_vit(const std::string& block, Rules within) {
  within.insert(within.end(), {{"layernorm_before.", "ln_1."}, {"layernorm_after.", "ln_2."}});
  return with_module({{"vit.embeddings.cls_token", "class_token"},
                      {"vit.embeddings.position_embeddings", "encoder.pos_embedding"},
                      {"vit.embeddings.patch_embeddings.projection.", "conv_proj."},
                      {"vit.layernorm.", "encoder.ln."},
                      {"classifier.", "heads.head."}},
                     {block, kBlock}, within);
}

Rules transformers_resnet() {
  Rules rules = {{"resnet.embedder.embedder.convolution.", "conv1."},
                 {"resnet.embedder.embedder.normalization.", "bn1."},
                 {"classifier.1.", "fc."}};
  Rules block = {{"shortcut.convolution.", "downsample.0."},
                 {"shortcut.normalization.", "downsample.1."}};
  for (int layer = 0; layer < 3; ++layer) {
    block.push_back(
        {fmt::format("layer.{}.convolution.", layer), fmt::format("conv{}.", layer + 1)});
    block.push_back(
        {fmt::format("layer.{}.normalization.", layer), fmt::format("bn{}.", layer + 1)});
  }
  for (int stage = 0; stage < 4; ++stage) {
    rules = with_module(rules,
                        {fmt::format("resnet.encoder.stages.{}.layers.#.", stage),
                         fmt::format("layer{}.#.", stage + 1)},
                        block);
  }
  return rules;
}

std::optional<std::string> rewritten(std::string_view name, std::string_view from,
                                     std::string_view to) {
  std::string_view number;
  for (const char letter : from) {
    if (letter == '#') number = name.substr(0, name.find_first_not_of("0123456789"));
    if (letter == '#' ? number.empty() : !name.starts_with(letter)) return {};
    name.remove_prefix(letter == '#' ? number.size() : 1);
  }
  std::string result(to);
  if (!number.empty()) result.replace(result.find('#'), 1, number);
  return result += name;
}

std::vector<std::string> their_names(const std::string& ours, const Rules& rules) {
  std::vector<std::string> names;
  for (const Naming::Rule& rule : rules) {
    if (const auto name = rewritten(ours, rule.ours, rule.theirs)) names.push_back(*name);
  }
  return names.empty() ? std::vector{ours} : names;
}

// A part that is not there is all ones: it is a mask, of a weight that was not pruned.
LazyTensor joined(const std::vector<const LazyTensor*>& parts, const LazyTensor& like) {
  Shape shape = like.shape;
  shape[0] *= std::ssize(parts);
  std::vector<std::function<Tensor()>> gets;
  for (const LazyTensor* part : parts) gets.push_back(part != nullptr ? part->get : nullptr);
  return {like.dtype, shape, [=, rows = like.shape[0]] {
            Tensor whole;
            for (int64_t i = 0; i < std::ssize(gets); ++i) {
              if (!gets[i]) continue;
              const Tensor part = gets[i]();
              if (!whole.is_defined()) whole = Tensor::full(part.runtime(), shape, 1, {like.dtype});
              whole.slice(0, i * rows, (i + 1) * rows).copy_from(part);
            }
            return whole;
          }};
}

}  // namespace

const std::vector<Naming>& Naming::all() {
  static const std::vector<Naming> kAll = {
      {},
      {"timm_vit", "timm's", "", timm_vit()},
      {"timm_vgg", "timm's", "", timm_vgg()},
      {"timm_mobilenet_v2", "timm's", "", timm_mobilenet_v2()},
      {"transformers_vit", "transformers'", "vit.",
       transformers_vit("vit.encoder.layer.#.",
                        {{"attention.attention.query.", kProjection},
                         {"attention.attention.key.", kProjection},
                         {"attention.attention.value.", kProjection},
                         {"attention.output.dense.", "self_attention.out_proj."},
                         {"intermediate.dense.", "mlp.0."},
                         {"output.dense.", "mlp.3."}})},
      // From version 5 on, its state_dict() has these, and save_pretrained() those above.
      {"transformers5_vit", "transformers'", "vit.",
       transformers_vit("vit.layers.#.", {{"attention.q_proj.", kProjection},
                                          {"attention.k_proj.", kProjection},
                                          {"attention.v_proj.", kProjection},
                                          {"attention.o_proj.", "self_attention.out_proj."},
                                          {"mlp.fc1.", "mlp.0."},
                                          {"mlp.fc2.", "mlp.3."}})},
      {"transformers_resnet", "transformers'", "resnet.", transformers_resnet()},
      // No name, so nothing is exported under it: torchvision itself has moved on.
      {"", "torchvision's old", "",
       with_module({}, {kBlock, kBlock},
                   {{"mlp.linear_1.", "mlp.0."}, {"mlp.linear_2.", "mlp.3."}})}};
  return kAll;
}

const Naming& Naming::named(const std::string& name, const std::string& source) {
  const auto found = std::ranges::find(all(), name, &Naming::name);
  if (found != all().end()) return *found;
  refuse_fmt("{}: its tensors are named as in '{}', which is unknown here. Use a newer Coppice.",
             source, name);
}

std::string Naming::our_name(const std::string& theirs) const {
  for (const Rule& rule : rules) {
    const bool lacks_base = !theirs.starts_with(base) && rule.theirs.starts_with(base);
    const std::string_view from =
        std::string_view(rule.theirs).substr(lacks_base ? base.size() : 0);
    if (const auto ours = rewritten(theirs, from, rule.ours)) return *ours;
  }
  return theirs;
}

LazyTensors Naming::to_ours(const LazyTensors& stored, const std::string& source,
                            bool are_masks) const {
  LazyTensors result;
  for (const auto& [key, tensor] : stored) {
    // A classifier does not use the pooler.
    if (!base.empty() && (key.starts_with("pooler.") || key.starts_with(base + "pooler.")))
      continue;
    const std::string ours = our_name(key);
    const std::vector<std::string> part_names = their_names(ours, rules);
    if (ours == key || part_names.size() == 1) {
      const Shape& shape = tensor.shape;
      const int64_t side = ours == key ? 0 : kernel_of(key);
      result[ours] = side > 0 && shape.rank() == 4
                         ? reshaped(tensor, {shape[0], shape[1] * side * side})
                         : tensor;
      continue;
    }
    std::vector<const LazyTensor*> parts;
    for (const std::string& part_name : part_names) {
      const auto part = stored.find(part_name.substr(key.starts_with(base) ? 0 : base.size()));
      parts.push_back(part == stored.end() ? nullptr : &part->second);
      if (tensor.shape.rank() > 0 &&
          (parts.back() != nullptr ? parts.back()->shape == tensor.shape : are_masks))
        continue;
      refuse_fmt("{}: {} cannot be joined into {}. They must all be there, with one shape.", source,
                 join(part_names, ", "), ours);
    }
    result[ours] = joined(parts, tensor);
  }
  return result;
}

LazyTensors Naming::to_theirs(const LazyTensors& own) const {
  LazyTensors result;
  for (const auto& [key, tensor] : own) {
    const std::vector<std::string> names = their_names(key, rules);
    for (int64_t i = 0; i < std::ssize(names); ++i) {
      LazyTensor& part = result[names[i]] = tensor;
      if (const int64_t side = names[i] == key ? 0 : kernel_of(names[i]);
          side > 0 && part.shape.rank() == 2)
        part = reshaped(tensor, {part.shape[0], part.shape[1] / (side * side), side, side});
      if (names.size() == 1) continue;
      const int64_t rows = part.shape[0] /= std::ssize(names);
      part.get = [=, whole = tensor.get] { return whole().slice(0, i * rows, (i + 1) * rows); };
    }
  }
  return result;
}

LazyTensors with_torchvision_names(const LazyTensors& stored, const std::string& source) {
  // With no model to go by, the library is the one in which the file has a first block.
  for (const Naming& naming : Naming::all()) {
    const auto is_in_first_block = [&](const auto& entry) {
      constexpr const char* kFirstMlp = "encoder.layers.encoder_layer_0.mlp.0.weight";
      return entry.first != kFirstMlp && naming.our_name(entry.first) == kFirstMlp;
    };
    const auto is_token = [&](const auto& entry) { return entry.first.ends_with("cls_token"); };
    // Many other transformers name their blocks as timm's ViT does.
    if (naming.name.ends_with("_vit") && std::ranges::none_of(stored, is_token)) continue;
    if (std::ranges::any_of(stored, is_in_first_block)) return naming.to_ours(stored, source);
  }
  return stored;
}

}  // namespace coppice::nn
