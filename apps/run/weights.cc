#include "apps/run/weights.h"

#include <algorithm>
#include <filesystem>
#include <set>

#include "apps/run/run_folder.h"
#include "base/error.h"
#include "base/text.h"
#include "nn/models/models.h"
#include "nn/prune/masks.h"
#include "nn/prune/prune.h"
#include "nn/prune/zeros.h"
#include "nn/slices.h"
#include "tensor/cpu/cpu_device.h"
#include "tensor/safetensors.h"

namespace coppice::app {
namespace {

void refuse_torchvision_name(const std::string& path) {
  std::error_code error;
  const bool is_a_name = path.find("IMAGENET1K_") != std::string::npos || path.ends_with("DEFAULT");
  if (!is_a_name || std::filesystem::exists(path, error)) return;
  refuse_fmt(
      "--weights {}: Coppice downloads nothing. Give a safetensors file, such as the "
      "model.safetensors of timm/resnet50.a1_in1k on Hugging Face.",
      path);
}

// DistributedDataParallel and torch.compile put their own name before each of the model's.
LazyTensors without_wrappers(LazyTensors state, const nn::Module& model) {
  const std::map<std::string, nn::Parameter> own = model.named_parameters();
  for (const std::string_view prefix : {"module.", "_orig_mod.", "module."}) {
    const auto has_prefix = [&](const auto& entry) { return entry.first.starts_with(prefix); };
    if (!std::ranges::all_of(state, has_prefix) || std::ranges::any_of(own, has_prefix)) continue;
    LazyTensors bare;
    for (const auto& [name, tensor] : state) bare[name.substr(prefix.size())] = tensor;
    state = std::move(bare);
  }
  return state;
}

LazyTensors with_own_names(const LazyTensors& stored, const nn::Module& model,
                           const std::string& path) {
  return nn::with_torchvision_names(without_wrappers(stored, model), path);
}

// The head is the last layer declared. Its parameters may differ in their first axis alone.
std::optional<OtherHead> find_head(const nn::Module& model, const LazyTensors& state,
                                   int64_t classes) {
  const std::map<std::string, nn::Parameter> parameters = model.named_parameters();
  const std::string& last =
      std::ranges::find(parameters, model.parameters().back(), [](const auto& entry) {
        return entry.second;
      })->first;
  const std::string layer = last.substr(0, last.rfind('.'));
  std::optional<OtherHead> head;
  for (const auto& [name, parameter] : parameters) {
    if (!name.starts_with(layer + '.')) continue;
    const auto stored = state.find(name);
    if (stored == state.end() || stored->second.shape.rank() == 0) return {};
    if (!head) head = {layer, stored->second.shape[0]};
    Shape resized = stored->second.shape;
    resized[0] = classes;
    if (resized != parameter.shape() || stored->second.shape[0] != head->classes) return {};
  }
  return head;
}

// What a model would take for its convolution and linear weights.
std::set<std::string> layers_in(const LazyTensors& weights) {
  std::set<std::string> layers;
  for (const auto& [name, weight] : weights) {
    if (name.ends_with("weight") && weight.shape.rank() > 1) layers.insert(name);
  }
  return layers;
}

}  // namespace

ModelCard card_of(const ModelOptions& options) {
  if (options.weights.empty() || options.bare_weights) return {};
  refuse_torchvision_name(options.weights);
  return read_model_card(options.weights);
}

nn::SparseState open_weights(Runtime& runtime, const std::string& path) {
  refuse_torchvision_name(path);
  nn::SparseState state = nn::sparse_state_of(open_safetensors(runtime, path), path);
  if (const ModelCard card = read_own_card(path); card.pruned) {
    state.masks = nn::masks_from_runs(state.weights, *card.pruned, path);
  } else if (const std::string beside = RunFolder::masks_beside(path); !beside.empty()) {
    state.masks = open_safetensors(runtime, beside);
  }
  return state;
}

LazyTensors open_masks(Runtime& runtime, const std::string& path) {
  LazyTensors masks = open_weights(runtime, path).masks;
  return masks.empty() ? nn::masks_in(open_safetensors(runtime, path), path) : masks;
}

nn::SparseState open_pruned_weights(Runtime& runtime, const std::string& path) {
  nn::SparseState state = open_weights(runtime, path);
  const std::set<std::string> layers = layers_in(state.weights);
  if (state.masks.empty()) state.masks = nn::masks_from_zeros(state.weights, layers, layers);
  return state;
}

double sparsity_in(const nn::SparseState& state, const std::vector<std::string>& excluded) {
  std::set<std::string> layers = layers_in(state.weights);
  for (const auto& [name, mask] : state.masks) layers.insert(name);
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
       with_own_names(open_weights(runtime, path).weights, model, path))
    shapes[name] = tensor.shape;
  return shapes;
}

std::optional<OtherHead> head_in(const nn::Module& model, const std::string& path,
                                 int64_t classes) {
  if (model.parameters().empty()) return {};
  Runtime runtime(cpu_device());
  return find_head(model, with_own_names(open_weights(runtime, path).weights, model, path),
                   classes);
}

std::optional<OtherHead> load_weights(nn::Module& model, const std::string& path, int64_t classes,
                                      const WeightLoading& how) {
  if (model.parameters().empty()) refuse_input("--weights: the model has no parameters to load.");
  const nn::SparseState stored = open_weights(model.parameters().front().value().runtime(), path);
  LazyTensors state = with_own_names(stored.weights, model, path);
  std::optional<OtherHead> head = find_head(model, state, classes);
  if (head && head->classes == classes && !how.has_new_head) head.reset();
  const auto is_new = [&](const auto& entry) {
    return head && entry.first.starts_with(head->layer + '.');
  };

  std::erase_if(state, is_new);
  for (const auto& entry : nn::present_values(model)) {
    // Files from before PyTorch counted batches have no counters, and PyTorch loads them still.
    if (is_new(entry) || entry.first.ends_with(".num_batches_tracked")) state.insert(entry);
  }
  nn::load_weights(model, state, path);

  LazyTensors masks = without_wrappers(stored.masks, model);
  std::erase_if(masks, is_new);
  const std::vector<nn::Parameter> weights = nn::prunable_parameters(model);
  if (stored.masks.empty() && how.takes_zeros_for_masks && !weights.empty()) {
    std::set<std::string> layers;
    for (const nn::Parameter& weight : weights) layers.insert(weight.name());
    masks = nn::masks_from_zeros(state, layers, {weights.back().name()});
  }
  const std::string beside = RunFolder::masks_beside(path);
  nn::load_masks(model, masks, beside.empty() ? path : beside);
  return head;
}

void load_mask_file(const nn::Module& model, const std::string& path) {
  const NamedTensors own = model.state_dict();
  if (own.empty()) refuse_fmt("{}: the model has no weights to mask.", path);
  const LazyTensors masks = open_masks(own.begin()->second.runtime(), path);
  nn::load_masks(model, without_wrappers(masks, model), path);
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

}  // namespace coppice::app
