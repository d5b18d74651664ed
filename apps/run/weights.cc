#include "apps/run/weights.h"

#include <algorithm>
#include <set>

#include "apps/run/run_folder.h"
#include "apps/run/weights_file.h"
#include "base/error.h"
#include "base/text.h"
#include "nn/prune/masks.h"
#include "nn/prune/prune.h"
#include "nn/prune/zeros.h"
#include "tensor/cpu/cpu_device.h"
#include "tensor/safetensors.h"

namespace coppice::app {
namespace {

// What a model would take for its convolution and linear weights.
std::set<std::string> layers_in(const LazyTensors& weights) {
  std::set<std::string> layers;
  for (const auto& [name, weight] : weights) {
    if (name.ends_with("weight") && weight.shape.rank() > 1) layers.insert(name);
  }
  return layers;
}

Fit fit_masks(Runtime& runtime, const nn::Module& model, const std::string& path) {
  return under_own_names({.masks = open_masks(runtime, path)}, model, path);
}

void keep_all(const nn::Parameter& parameter) {
  const Tensor& value = parameter.value();
  parameter.set_mask(Tensor::full(value.runtime(), value.shape(), 1, {DType::kBool}));
}

}  // namespace

ModelCard card_of(const ModelOptions& options) {
  if (options.weights.empty() || options.bare_weights) return {};
  return read_model_card(options.weights);
}

nn::SparseState open_weights(Runtime& runtime, const std::string& path) {
  nn::SparseState state = nn::sparse_state_of(open_tensors(runtime, path).tensors, path);
  if (const ModelCard card = read_own_card(path); card.pruned) {
    state.masks = nn::masks_from_runs(state.weights, *card.pruned, path);
  } else if (const std::string beside = RunFolder::masks_beside(path); !beside.empty()) {
    state.masks = open_safetensors(runtime, beside);
  }
  return state;
}

LazyTensors open_masks(Runtime& runtime, const std::string& path) {
  LazyTensors masks = open_weights(runtime, path).masks;
  return masks.empty() ? nn::masks_in(open_tensors(runtime, path).tensors, path) : masks;
}

nn::SparseState open_pruned_weights(Runtime& runtime, const std::string& path) {
  nn::SparseState state = open_weights(runtime, path);
  const std::set<std::string> layers = layers_in(state.weights);
  if (state.masks.empty()) state.masks = nn::masks_from_zeros(state.weights, layers, layers);
  return state;
}

double sparsity_in(const nn::SparseState& state, const std::vector<std::string>& excluded) {
  std::set<std::string> layers = layers_in(state.weights);
  for (const auto& [name, mask] : state.masks) {
    if (mask.shape.rank() > 1) layers.insert(name);
  }
  double total = 0;
  double pruned = 0;
  for (const std::string& name : layers) {
    const auto matches = [&](const std::string& pattern) {
      return nn::name_matches(pattern, name);
    };
    if (std::ranges::any_of(excluded, matches)) continue;
    const bool has_mask = state.masks.contains(name);
    const LazyTensor& layer = (has_mask ? state.masks : state.weights).at(name);
    total += static_cast<double>(layer.shape.count());
    if (has_mask) {
      pruned += static_cast<double>(std::ranges::count(layer.get().to_vector<uint8_t>(), 0));
    }
  }
  return pruned == 0 ? 0 : pruned / total;
}

nn::Shapes shapes_in(const nn::Module& model, const std::string& path) {
  Runtime runtime(cpu_device());
  nn::Shapes shapes;
  for (const auto& [name, tensor] :
       under_own_names(open_weights(runtime, path), model, path).state.weights)
    shapes[name] = tensor.shape;
  return shapes;
}

Fit fit_of(const nn::Module& model, const std::string& path, Head head) {
  Runtime runtime(cpu_device());
  return fit_to(open_weights(runtime, path), model, head, path);
}

std::optional<OtherHead> load_weights(nn::Module& model, const std::string& path, int64_t classes,
                                      const WeightLoading& how) {
  if (model.parameters().empty()) refuse_input("--weights: the model has no parameters to load.");
  const nn::SparseState stored = open_weights(model.parameters().front().value().runtime(), path);
  const Fit fit = fit_to(stored, model, {classes, how.has_new_head}, path);
  try {
    nn::load_weights(model, fit.state.weights, path);
  } catch (const InputError& error) {
    std::vector<std::string> parts = {error.what(), names_side_by_side(fit, model), fit.advice};
    std::erase(parts, "");
    refuse_input(join(parts, "\n"));
  }

  LazyTensors masks = fit.state.masks;
  const std::vector<nn::Parameter> weights = nn::prunable_parameters(model);
  if (stored.masks.empty() && how.takes_zeros_for_masks && !weights.empty()) {
    std::set<std::string> layers;
    for (const nn::Parameter& weight : weights) layers.insert(weight.name());
    masks = nn::masks_from_zeros(fit.state.weights, layers, {weights.back().name()});
  }
  const std::string beside = RunFolder::masks_beside(path);
  nn::load_masks(model, masks, beside.empty() ? path : beside);
  return fit.keeps_head ? std::nullopt : fit.head;
}

void load_mask_file(const nn::Module& model, const std::string& path) {
  const NamedTensors own = model.state_dict();
  if (own.empty()) refuse_fmt("{}: the model has no weights to mask.", path);
  nn::load_masks(model, fit_masks(own.begin()->second.runtime(), model, path).state.masks, path);
}

void reserve_followed_masks(const nn::Module& model, const Options& options) {
  if (options.masks_of.empty() || options.levels <= options.branch_level) return;
  Runtime runtime(cpu_device());
  const LazyTensors masks =
      open_weights(runtime, RunFolder(options.masks_of).level_file(options.levels, "model")).masks;
  for (const nn::Parameter& parameter : model.parameters()) {
    if (masks.contains(parameter.name()) && !parameter.mask().is_defined()) keep_all(parameter);
  }
}

NamedTensors with_masks_of(const Checkpoint& checkpoint, NamedTensors tensors,
                           const nn::Module& model) {
  for (const nn::Parameter& parameter : model.parameters()) {
    if (parameter.is_prunable()) continue;
    const std::string key = "masks/" + parameter.name();
    const bool is_stored =
        std::ranges::count(checkpoint.content.tensors, key, &StoredTensor::name) > 0;
    if (tensors.erase(key) > 0 || is_stored) keep_all(parameter);
    if (is_stored) tensors[key] = parameter.mask();
  }
  return tensors;
}

std::optional<OtherHead> load_starting_point(nn::Module& model, const ModelOptions& options,
                                             Head head) {
  std::optional<OtherHead> other;
  if (!options.weights.empty()) {
    other = load_weights(model, options.weights, head.classes,
                         {head.is_new, options.masks.empty() && !options.bare_weights});
  }
  if (!options.masks.empty()) load_mask_file(model, options.masks);
  return other;
}

std::vector<std::string> notes_on_starting_point(const nn::Module& model,
                                                 const ModelOptions& options, Head head) {
  Runtime runtime(cpu_device());
  std::vector<std::string> lines;
  const auto add = [&](const char* flag, const std::string& path, Fit fit) {
    fit.notes.insert(fit.notes.begin(), open_tensors(runtime, path).note);
    std::vector<std::string> others;
    for (const auto& [name, mask] : take_other_masks(fit.state.masks, model))
      others.push_back(name);
    if (!others.empty()) {
      fit.notes.push_back(fmt::format(
          "Holding the masks of {} too, which the sparsity does not count", first_few(others)));
    }
    for (const std::string& note : fit.notes) {
      if (!note.empty()) lines.push_back(fmt::format("{}: {}", flag, note));
    }
  };
  if (!options.weights.empty())
    add("--weights", options.weights, fit_of(model, options.weights, head));
  if (!options.masks.empty())
    add("--masks", options.masks, fit_masks(runtime, model, options.masks));
  return lines;
}

}  // namespace coppice::app
