#include "apps/run/weights_fit.h"

#include <algorithm>
#include <set>

#include "apps/cli/console.h"
#include "apps/run/weights_file.h"
#include "autograd/ops/ops.h"
#include "base/text.h"
#include "nn/models/foreign_names.h"
#include "nn/prune/masks.h"

namespace coppice::app {
namespace {

using Names = std::vector<std::string>;

// `rename` gives "" for a tensor that is to go.
nn::SparseState renamed(const nn::SparseState& state,
                        const std::function<std::string(const std::string&)>& rename) {
  nn::SparseState result;
  for (const auto part : {&nn::SparseState::weights, &nn::SparseState::masks}) {
    for (const auto& [name, tensor] : state.*part) {
      if (const std::string other = rename(name); !other.empty()) (result.*part)[other] = tensor;
    }
  }
  return result;
}

nn::SparseState to_ours(const nn::SparseState& stored, const std::string& prefix,
                        const nn::Naming& naming, const std::string& path) {
  const nn::SparseState bare = renamed(stored, [&](const std::string& name) {
    return name.starts_with(prefix) ? name.substr(prefix.size()) : "";
  });
  return {naming.to_ours(bare.weights, path), naming.to_ours(bare.masks, path, /*are_masks=*/true)};
}

const LazyTensors& main_tensors(const nn::SparseState& state) {
  return state.weights.empty() ? state.masks : state.weights;
}

// DDP, torch.compile and their like put their own name before those of whatever they wrap.
nn::SparseState without_wrappers(nn::SparseState state, const nn::Shapes& own) {
  constexpr size_t kLongestName =
      512;  // No model has a longer one, and each would cost its square.
  for (const std::string wrapper :
       {".module.", "._orig_mod.", "._checkpoint_wrapped_module.", "._fsdp_wrapped_module."}) {
    const auto has_it = [&](const auto& entry) {
      return ('.' + entry.first).find(wrapper) != wrapper.npos;
    };
    if (std::ranges::any_of(own, has_it)) continue;
    state = renamed(state, [&](const std::string& name) {
      if (name.size() > kLongestName) return name;
      std::string bare = '.' + name;
      for (size_t at = 0; (at = bare.find(wrapper, at)) != bare.npos;)
        bare.erase(at, wrapper.size() - 1);
      return main_tensors(state).contains(bare.substr(1)) ? name : bare.substr(1);
    });
  }
  return state;
}

// Those under which most of the model's tensors are found.
std::pair<std::string, const nn::Naming*> prefix_and_naming(const LazyTensors& stored,
                                                            const nn::Shapes& own,
                                                            const std::string& path) {
  constexpr int kMostWrappers = 8;
  const nn::Naming* best = &nn::Naming::all().front();
  size_t most = 0;
  Names parts;
  for (const nn::Naming& naming : nn::Naming::all()) {
    std::map<std::string, size_t> counts;
    for (const auto& [name, tensor] : stored) {
      for (size_t at = 0, depth = 0; depth <= kMostWrappers && (at > 0 || depth == 0);
           at = name.find('.', at) + 1, ++depth) {
        if (own.contains(naming.our_name(name.substr(at))))
          ++counts[name.substr(0, at > 0 ? at - 1 : 0)];
      }
    }
    for (const auto& [part, count] : counts) {
      if (count > most) {
        most = count;
        best = &naming;
        parts.clear();
      }
      // "a.vit" has no more than "a" if the model has no head.
      const bool is_within_last = !parts.empty() && part.starts_with(parts.back() + '.');
      if (count == most && best == &naming && !is_within_last) parts.push_back(part);
    }
  }
  // A few names are the same by chance: a block of one model has a conv1, as another's stem does.
  if (most == 0 || 2 * most < std::min(own.size(), stored.size()))
    return {"", &nn::Naming::all().front()};
  const std::string part = main_part(parts, path);
  return {part.empty() ? "" : part + '.', best};
}

std::string last_parameter(const nn::Module& model) {
  const std::map<std::string, nn::Parameter> parameters = model.named_parameters();
  return std::ranges::find(parameters, model.parameters().back(),
                           [](const auto& entry) { return entry.second; })
      ->first;
}

// The head is the last layer declared. Its parameters may differ in their first axis alone.
std::optional<OtherHead> find_head(const nn::Module& model, const LazyTensors& state,
                                   int64_t classes) {
  const std::map<std::string, nn::Parameter> parameters = model.named_parameters();
  const std::string last = last_parameter(model);
  const std::string layer = last.substr(0, last.rfind('.'));
  // A MobileNet's or a VGG's has several layers, which people replace together.
  for (const std::string& whole :
       {layer.starts_with("classifier.") ? "classifier" : layer, layer}) {
    const auto is_stored = [&](const auto& entry) {
      return entry.first.starts_with(whole + '.') && state.contains(entry.first);
    };
    if (classes > 0 && std::ranges::none_of(parameters, is_stored)) return OtherHead{whole, 0};
  }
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

std::string outermost(const std::string& name) { return name.substr(0, name.find('.')); }

// People put dropout before the last layer, or take it away, which turns `fc` into `fc.1`.
void rename_lone_head(const nn::Module& model, Fit& fit) {
  if (model.parameters().empty()) return;
  const std::string last = last_parameter(model);
  const auto lone_layer = [&](const auto& tensors) {
    std::set<std::string> layers;
    for (const auto& [name, tensor] : tensors) {
      if (outermost(name) == outermost(last)) layers.insert(name.substr(0, name.rfind('.') + 1));
    }
    return layers.size() == 1 ? *layers.begin() : "";
  };
  const std::string own = lone_layer(model.shapes());
  const std::string stored = lone_layer(fit.state.weights);
  if (own.empty() || stored.empty() || own == stored) return;
  fit.state = renamed(fit.state, [&](const std::string& name) {
    return name.starts_with(stored) ? own + name.substr(stored.size()) : name;
  });
  fit.notes.push_back(fmt::format("Took {}weight for {}weight", stored, own));
}

// Whether a tensor that the model lacks can go. One that a layer would use cannot: without it, the
// model computes something else. What can is a counter, a loss's weights, or another head.
bool is_stray(const std::string& name, const Shape& shape, const std::set<std::string>& modules,
              const Fit& fit) {
  if (name.ends_with("total_ops") || name.ends_with("total_params")) return true;  // thop's.
  if (fit.head && fit.head->classes == 0) {
    if (outermost(name) == outermost(fit.head->layer)) return true;
    if (!modules.contains(outermost(name)) && fit.names.naming.empty()) return true;
  }
  const bool is_vector = shape.rank() == 0 || std::ranges::max(shape) == shape.count();
  return is_vector && !modules.contains(outermost(name)) && std::ranges::count(name, '.') < 2 &&
         !name.ends_with("bias") && !name.ends_with("token");
}

// As timm does it: the filters then see a grey image as they would three equal channels.
LazyTensor summed_over_colours(const LazyTensor& weight, const Shape& shape) {
  return {weight.dtype == DType::kBool ? DType::kBool : DType::kFloat32, shape, [weight, shape] {
            const Tensor total = sum(weight.get().to(DType::kFloat32), 1).value().reshape(shape);
            return weight.dtype == DType::kBool ? total.to(DType::kBool) : total;
          }};
}

void fit_stem(const nn::Module& model, Fit& fit) {
  for (const auto& [name, weight] : model.named_parameters()) {
    const Shape& own = weight.shape();
    const auto stored = fit.state.weights.find(name);
    if (own.rank() != 4 || stored == fit.state.weights.end() || own[1] > 4 ||
        weight != nn::prunable_parameters(model).front())
      continue;
    const Shape shape = stored->second.shape;
    if (own[1] == 1 && shape == Shape{own[0], 3, own[2], own[3]}) {
      stored->second = summed_over_colours(stored->second, own);
      if (const auto mask = fit.state.masks.find(name);
          mask != fit.state.masks.end() && mask->second.shape == shape) {
        mask->second = summed_over_colours(mask->second, own);
      }
      fit.notes.push_back(fmt::format("Summed {} over its three colours, for grey images", name));
    } else if (own[2] == 3 && shape.rank() == 4 && shape == Shape{own[0], shape[1], 7, 7}) {
      fit.new_stem = name;
      fit.notes.push_back(fmt::format("Its {} is 7x7, so a new 3x3 one is trained", name));
    } else if (own[2] == 7 && shape.rank() == 4 && shape == Shape{own[0], shape[1], 3, 3}) {
      fit.advice = fmt::format(
          "Its {} is 3x3. If that has stride 1 and no max pool, as for CIFAR, give --small-stem.",
          name);
    }
  }
}

bool is_timms_mobilenet_v3(const LazyTensors& stored) {
  const auto has = [&](const char* ending) {
    return std::ranges::any_of(stored,
                               [&](const auto& entry) { return entry.first.ends_with(ending); });
  };
  return has("conv_head.bias") && has("blocks.2.0.se.conv_reduce.weight");
}

}  // namespace

Fit under_own_names(const nn::SparseState& stored, const nn::Module& model,
                    const std::string& path) {
  const nn::Shapes own = model.shapes();
  const nn::SparseState bare = without_wrappers(stored, own);
  const auto found = prefix_and_naming(main_tensors(bare), own, path);
  const std::string& prefix = found.first;
  const nn::Naming& naming = *found.second;
  Fit fit{.state = to_ours(bare, prefix, naming, path), .names = {prefix, naming.name}};
  if (!naming.owner.empty())
    fit.notes.push_back(fmt::format("Read it under {} names", naming.owner));
  if (naming.name == "timm_vgg")
    fit.notes.emplace_back(
        "Took its pre_logits for linear layers, as they are on images under 256 pixels");
  rename_lone_head(model, fit);
  if (prefix.empty()) return fit;
  Names outside;
  for (const auto& [name, tensor] : main_tensors(bare)) {
    if (name.starts_with(prefix)) continue;
    outside.push_back(name);
    fit.outside[name] = tensor.shape;
  }
  fit.notes.push_back(fmt::format("Took the tensors under '{}'{}", prefix,
                                  outside.empty() ? "" : ", and left out " + first_few(outside)));
  return fit;
}

Fit fit_to(const nn::SparseState& stored, const nn::Module& model, Head head,
           const std::string& path) {
  Fit fit = under_own_names(stored, model, path);
  if (model.parameters().empty()) return fit;
  const nn::Shapes own = model.shapes();
  fit.head = find_head(model, fit.state.weights, head.classes);
  fit.keeps_head = !fit.head || (fit.head->classes == head.classes && !head.is_new);
  fit_stem(model, fit);
  if (is_timms_mobilenet_v3(stored.weights)) {
    fit.advice =
        "It seems to be timm's MobileNetV3, whose batch norms have an epsilon of 1e-5 where "
        "torchvision's and ours have 1e-3, so no renaming would give its outputs. Take "
        "torchvision's weights.";
  }

  std::set<std::string> modules;
  for (const auto& [name, shape] : own) modules.insert(outermost(name));
  const auto is_found = [&](const auto& entry) { return fit.state.weights.contains(entry.first); };
  // The file of another model altogether has no head either, and its names are worth showing.
  const bool has_most = 2 * std::ranges::count_if(own, is_found) >= std::ssize(own);
  Names strays;
  for (const auto& [name, tensor] : fit.state.weights) {
    if (has_most && !own.contains(name) && is_stray(name, tensor.shape, modules, fit))
      strays.push_back(name);
  }
  for (const std::string& name : strays) {
    fit.state.weights.erase(name);
    fit.state.masks.erase(name);
  }
  if (!strays.empty()) fit.notes.push_back("Left out what the model lacks: " + first_few(strays));

  for (const auto& [name, shape] : own) {
    if (name == fit.new_stem || (!fit.keeps_head && name.starts_with(fit.head->layer + '.'))) {
      fit.state.weights[name] = {DType::kFloat32, shape};
      fit.state.masks.erase(name);
    } else if (name.ends_with(".num_batches_tracked")) {
      // Files from before PyTorch counted batches have no counters, and PyTorch loads them still.
      fit.state.weights.insert({name, {DType::kInt64, shape}});
    }
  }
  return fit;
}

LazyTensors take_other_masks(LazyTensors& masks, const nn::Module& model) {
  LazyTensors others;
  for (const auto& [name, parameter] : model.named_parameters()) {
    const auto mask = masks.find(name);
    if (mask != masks.end() && !parameter.is_prunable() &&
        mask->second.shape == parameter.shape()) {
      others.insert(masks.extract(mask));
    }
  }
  return others;
}

std::string names_side_by_side(const Fit& fit, const nn::Module& model) {
  constexpr size_t kMostRows = 8;
  const nn::Shapes own = model.shapes();
  std::vector<Names> rows(kMostRows + 1, Names(2));
  rows[0] = {"only in the file", "only in the model"};
  size_t theirs = 0;
  size_t ours = 0;
  for (const auto& [name, tensor] : fit.state.weights) {
    if (tensor.get && !own.contains(name) && theirs < kMostRows)
      rows[++theirs][0] = fmt::format("{}{} {}", fit.names.prefix, name, tensor.shape);
  }
  for (const auto& [name, shape] : own) {
    if (!fit.state.weights.contains(name) && ours < kMostRows)
      rows[++ours][1] = fmt::format("{} {}", name, shape);
  }
  rows.resize(std::max(theirs, ours) + 1);
  return rows.size() == 1 ? "" : aligned_table(rows);
}

nn::SparseState to_stored_names(const nn::SparseState& state, const StoredNames& names,
                                const std::string& path) {
  const nn::Naming& naming = nn::Naming::named(names.naming, path);
  return renamed({naming.to_theirs(state.weights), naming.to_theirs(state.masks)},
                 [&](const std::string& name) { return names.prefix + name; });
}

nn::SparseState from_stored_names(const nn::SparseState& state, const StoredNames& names,
                                  const std::string& path) {
  return to_ours(state, names.prefix, nn::Naming::named(names.naming, path), path);
}

}  // namespace coppice::app
