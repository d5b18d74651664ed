#include "apps/trainer/weights.h"

#include <algorithm>
#include <filesystem>

#include "apps/output/run_folder.h"
#include "base/error.h"
#include "nn/models/vit_names.h"
#include "nn/prune/masks.h"
#include "nn/slices.h"
#include "tensor/lazy_safetensors.h"

namespace coppice::app {
namespace {

void refuse_torchvision_name(const std::string& path) {
  std::error_code error;
  const bool is_a_name = path.find("IMAGENET1K_") != std::string::npos || path.ends_with("DEFAULT");
  if (!is_a_name || std::filesystem::exists(path, error)) return;
  refuse_input("--weights ", path, ": Coppice downloads nothing. Give a safetensors file, such as ",
               "the model.safetensors of timm/resnet50.a1_in1k on Hugging Face.");
}

// DistributedDataParallel and torch.compile put their own name before each of the model's.
LazyTensors without_wrappers(LazyTensors state, const NamedTensors& own) {
  for (const std::string_view prefix : {"module.", "_orig_mod.", "module."}) {
    const auto has_prefix = [&](const auto& entry) { return entry.first.starts_with(prefix); };
    if (!std::ranges::all_of(state, has_prefix) || std::ranges::any_of(own, has_prefix)) continue;
    LazyTensors bare;
    for (const auto& [name, tensor] : state) bare[name.substr(prefix.size())] = tensor;
    state = std::move(bare);
  }
  return state;
}

// The head is the last layer declared. Its parameters must differ in their first axis alone.
std::optional<OtherHead> find_other_head(const nn::Module& model, const LazyTensors& state,
                                         int64_t classes) {
  const std::vector<nn::Parameter> parameters = model.parameters();
  const std::string& last = parameters.back().name();
  const std::string layer = last.substr(0, last.rfind('.'));
  std::optional<OtherHead> head;
  for (const nn::Parameter& parameter : parameters) {
    if (!parameter.name().starts_with(layer + '.')) continue;
    const auto stored = state.find(parameter.name());
    if (stored == state.end() || stored->second.shape.rank() == 0) return {};
    if (!head) head = {layer, stored->second.shape[0]};
    Shape resized = stored->second.shape;
    resized[0] = classes;
    if (resized != parameter.shape() || stored->second.shape[0] != head->classes) return {};
  }
  return head && head->classes != classes ? head : std::nullopt;
}

}  // namespace

nn::SparseState open_weights(Runtime& runtime, const std::string& path) {
  nn::SparseState state = nn::sparse_state_of(open_safetensors(runtime, path), path);
  if (const std::string beside = RunFolder::masks_beside(path); !beside.empty()) {
    state.masks = open_safetensors(runtime, beside);
  }
  return state;
}

std::optional<OtherHead> load_weights(nn::Module& model, const std::string& path, int64_t classes) {
  refuse_torchvision_name(path);
  if (model.parameters().empty()) refuse_input("--weights: the model has no parameters to load.");
  const NamedTensors own = model.state_dict();
  Runtime& runtime = own.begin()->second.runtime();
  const nn::SparseState stored = open_weights(runtime, path);
  LazyTensors state = nn::with_torchvision_names(without_wrappers(stored.weights, own), path);
  std::optional<OtherHead> head = find_other_head(model, state, classes);
  const auto is_new = [&](const auto& entry) {
    return head && entry.first.starts_with(head->layer + '.');
  };

  std::erase_if(state, is_new);
  for (const auto& entry : nn::present_values(model)) {
    // Files from before PyTorch counted batches have no counters, and PyTorch loads them still.
    if (is_new(entry) || entry.first.ends_with(".num_batches_tracked")) state.insert(entry);
  }
  nn::load_weights(model, state, path);

  LazyTensors masks = without_wrappers(stored.masks, own);
  std::erase_if(masks, is_new);
  const std::string beside = RunFolder::masks_beside(path);
  nn::load_masks(model, masks, beside.empty() ? path : beside);
  return head;
}

void load_mask_file(const nn::Module& model, const std::string& path) {
  const NamedTensors own = model.state_dict();
  if (own.empty()) refuse_input(path, ": the model has no weights to mask.");
  const LazyTensors masks =
      nn::masks_in(open_safetensors(own.begin()->second.runtime(), path), path);
  nn::load_masks(model, without_wrappers(masks, own), path);
}

std::optional<OtherHead> load_starting_point(nn::Module& model, const Options& options,
                                             int64_t classes) {
  std::optional<OtherHead> head;
  if (!options.weights.empty()) head = load_weights(model, options.weights, classes);
  if (!options.masks.empty()) load_mask_file(model, options.masks);
  return head;
}

}  // namespace coppice::app
