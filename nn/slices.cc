#include "nn/slices.h"

#include <algorithm>
#include "base/text.h"

namespace coppice::nn {
namespace {

std::string first_few(std::vector<std::string> items) {
  constexpr size_t kMostListed = 3;
  if (const size_t count = items.size(); count > kMostListed) {
    items.resize(kMostListed);
    items.push_back(fmt::format("and {} more", count - kMostListed));
  }
  return join(items, "; ");
}

void require_fit(const Module& model, const LazyTensors& stored, const std::string& source) {
  const LazyTensors own = present_values(model);
  std::vector<std::string> resized;
  std::vector<std::string> missing;
  std::vector<std::string> foreign;
  std::string wrapper;
  for (const auto& [name, tensor] : own) {
    const auto given = stored.find(name);
    if (given == stored.end()) {
      missing.push_back(name + " is missing");
    } else if (given->second.shape != tensor.shape) {
      resized.push_back(
          fmt::format("{} is {} where the model has {}", name, given->second.shape, tensor.shape));
    }
  }
  for (const auto& [name, tensor] : stored) {
    if (own.contains(name)) continue;
    foreign.push_back(name + " is not in the model");
    const std::string prefix = name.substr(0, name.find('.') + 1);
    const auto is_wrapped = [&](const auto& entry) {
      return stored.contains(prefix + entry.first) || stored.contains(entry.first);
    };
    if (foreign.size() == 1 && !missing.empty() && std::ranges::all_of(own, is_wrapped)) {
      wrapper = prefix;
    }
  }
  std::vector<std::string> found;
  for (const auto* kind : {&resized, &missing, &foreign}) {
    if (!kind->empty()) found.push_back(first_few(*kind));
  }
  if (found.empty()) return;
  std::string advice = "Choose the model that it was saved from, or rename its tensors";
  if (!wrapper.empty()) {
    advice = fmt::format("Save it again without '{}' before the names", wrapper);
  } else if (missing.empty() && foreign.empty()) {
    advice = "Use the model's variant, the image size and the channels that it was made for";
  } else if (foreign.empty()) {
    advice = "Choose the model that it was saved from, or save that one whole";
  }
  refuse_fmt("{}: does not fit the model: {}. {}.", source, join(found, "; "), advice);
}

}  // namespace

std::shared_ptr<RankSum> ranks_sharing(const std::vector<Parameter>& parameters) {
  for (const Parameter& parameter : parameters) {
    if (parameter.ranks() == parameters.front().ranks()) continue;
    fail_fmt("{} and {} are not sharded alike. Make them parts of one model, and shard that.",
             parameters.front().name(), parameter.name());
  }
  if (parameters.empty() || !parameters.front().is_sharded()) {
    return std::make_shared<NoOtherRanks>();
  }
  return parameters.front().ranks();
}

Tensor held_part(const Parameter& parameter, const Tensor& whole) {
  if (!parameter.is_sharded()) return whole;
  const Range held = parameter.held();
  return whole.contiguous(Layout::kChannelsLast).flat().slice(0, held.begin, held.end);
}

Tensor whole_of(const Parameter& parameter, const Tensor& part) {
  if (!parameter.is_sharded()) return part;
  const Tensor whole =
      Tensor::zeros(part.runtime(), parameter.shape(), {part.dtype(), Layout::kChannelsLast});
  held_part(parameter, whole).copy_from(part);
  parameter.ranks()->sum(whole.flat());
  return whole;
}

std::map<std::string, Parameter> slices_in(const NamedTensors& state, const Module& model) {
  const std::map<std::string, Parameter> parameters = model.named_parameters();
  std::map<std::string, Parameter> slices;
  for (const auto& [key, tensor] : state) {
    const std::string name = parameters.contains(key) ? key : key.substr(key.rfind('/') + 1);
    auto owner = parameters.find(name);
    if (owner == parameters.end()) owner = parameters.find(name.substr(0, name.rfind('.')));
    if (owner == parameters.end() || !owner->second.is_sharded() || tensor.rank() != 1) continue;
    if (tensor.count() != owner->second.held().size()) {
      fail_fmt("{}: has {} elements, but this rank's slice of {} has {}", key, tensor.count(),
               owner->first, owner->second.held().size());
    }
    slices.emplace(key, owner->second);
  }
  return slices;
}

LazyTensors present_values(const Module& model) {
  LazyTensors all;
  for (const auto& [name, buffer] : model.buffers()) all[name] = {buffer.dtype(), buffer.shape()};
  for (const auto& [name, parameter] : model.named_parameters()) {
    all[name] = {parameter.value().dtype(), parameter.shape()};
  }
  return all;
}

void load_weights(const Module& model, const LazyTensors& stored, const std::string& source) {
  require_fit(model, stored, source);
  for (const auto& [name, buffer] : model.buffers()) {
    if (const auto& get = stored.at(name).get) buffer.copy_from(get());
  }
  for (const auto& [name, parameter] : model.named_parameters()) {
    if (const auto& get = stored.at(name).get) {
      parameter.value().copy_from(held_part(parameter, get()));
    }
  }
  model.apply_masks();
}

}  // namespace coppice::nn
