#include "nn/prune/masks.h"

#include <algorithm>

#include "base/text.h"
#include "nn/slices.h"

namespace coppice::nn {

std::vector<Parameter> prunable_parameters(const Module& model) {
  std::vector<Parameter> parameters = model.parameters();
  std::erase_if(parameters, [](const Parameter& parameter) { return !parameter.is_prunable(); });
  return parameters;
}

void attach_masks(const Module& model) {
  for (const Parameter& weight : prunable_parameters(model)) {
    if (weight.mask().is_defined()) continue;
    const Tensor keep = Tensor::full(weight.value().runtime(), {}, 1, {DType::kBool});
    weight.set_mask(keep.expand(weight.value().shape()));
  }
}

NamedTensors masks_of(const Module& model) {
  NamedTensors masks;
  for (const Parameter& weight : model.parameters()) {
    if (weight.mask().is_defined()) masks[weight.name()] = weight.mask();
  }
  return masks;
}

void load_masks(const Module& model, const LazyTensors& masks, const std::string& source) {
  const std::vector<Parameter> weights = model.parameters();
  for (const auto& [name, mask] : masks) {
    const auto weight = std::ranges::find(weights, name, &Parameter::name);
    if (weight == weights.end() || weight->shape() != mask.shape) {
      refuse_fmt(
          "{}: the mask {} {} fits no weight of the model. Use the model that it was made with.",
          source, name, mask.shape);
    }
    weight->set_mask(held_part(*weight, mask.get()).to(DType::kBool));
  }
}

std::vector<int64_t> live_counts(const std::vector<Parameter>& weights) {
  std::vector<int64_t> live;
  live.reserve(weights.size());
  for (const Parameter& weight : weights) {
    if (!weight.mask().is_defined()) {
      live.push_back(weight.held().size());
      continue;
    }
    std::vector<uint8_t> keeps(weight.mask().count());
    weight.mask().flat().read_bytes(keeps.data(), std::ssize(keeps));
    live.push_back(std::ranges::count(keeps, 1));
  }
  ranks_sharing(weights)->sum(live);
  return live;
}

Density density_of(const Module& model) {
  const std::vector<Parameter> weights = prunable_parameters(model);
  const std::vector<int64_t> live = live_counts(weights);
  Density density;
  for (size_t i = 0; i < weights.size(); ++i) {
    const int64_t total = weights[i].shape().count();
    density.total += total;
    density.live += live[i];
    if (live[i] == 0 && total > 0) density.emptied.push_back(weights[i].name());
  }
  return density;
}

}  // namespace coppice::nn
