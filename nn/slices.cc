#include "nn/slices.h"

#include "base/text.h"

namespace coppice::nn {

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

}  // namespace coppice::nn
