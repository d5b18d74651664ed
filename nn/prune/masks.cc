#include "nn/prune/masks.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "nn/prune/select_smallest.h"
#include "nn/slices.h"

namespace coppice::nn {
namespace {

std::vector<Parameter> prunable_parameters(const Module& model) {
  std::vector<Parameter> parameters = model.parameters();
  std::erase_if(parameters, [](const Parameter& parameter) { return !parameter.is_prunable(); });
  return parameters;
}

}  // namespace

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
  const std::vector<Parameter> weights = prunable_parameters(model);
  for (const auto& [name, mask] : masks) {
    const auto weight = std::ranges::find(weights, name, &Parameter::name);
    if (weight == weights.end() || weight->shape() != mask.shape) {
      refuse_input(source, ": the mask ", name, ' ', mask.shape,
                   " fits no weight of the model. Use the model that it was made with.");
    }
    weight->set_mask(held_part(*weight, mask.get()).to(DType::kBool));
  }
}

Density density_of(const Module& model) {
  const std::vector<Parameter> weights = prunable_parameters(model);
  std::vector<int64_t> live;
  live.reserve(weights.size());
  for (const Parameter& weight : weights) {
    live.push_back(weight.mask().is_defined()
                       ? std::ranges::count(weight.mask().flat().to_vector<uint8_t>(), 1)
                       : weight.held().size());
  }
  ranks_sharing(weights)->sum(live);

  Density density;
  for (size_t i = 0; i < weights.size(); ++i) {
    const int64_t total = weights[i].shape().count();
    density.total += total;
    density.live += live[i];
    if (live[i] == 0 && total > 0) density.emptied.push_back(weights[i].name());
  }
  return density;
}

void prune_by_magnitude(const Module& model, double rate) {
  if (!(rate >= 0 && rate <= 1)) fail("prune_by_magnitude: the rate ", rate, " is not from 0 to 1");
  attach_masks(model);
  const std::vector<Parameter> weights = prunable_parameters(model);
  std::vector<ScoredSlice> slices;
  slices.reserve(weights.size());
  for (const Parameter& weight : weights) {
    slices.push_back({.scores = weight.value().flat(), .mask = weight.mask().flat()});
  }
  // Halves round to even, as in torch.nn.utils.prune.
  const int64_t count = std::llrint(rate * static_cast<double>(density_of(model).live));
  mask_smallest(slices, count, *ranks_sharing(weights));
  model.apply_masks();
}

}  // namespace coppice::nn
