#include "nn/prune/channels.h"

#include <algorithm>

#include "autograd/ops/ops.h"
#include "base/text.h"

namespace coppice::nn {
namespace {

using Flags = std::vector<bool>;

Flags flags_of(const KeptChannels& kept, std::string key, int axis) {
  while (true) {
    auto found = kept.find(key);
    if (found == kept.end()) found = kept.find(key.substr(0, key.rfind('.')));
    if (found != kept.end()) {
      return axis < std::ssize(found->second) ? found->second[axis] : Flags();
    }
    if (key.find('/') == std::string::npos) return {};
    key.erase(0, key.find('/') + 1);
  }
}

// Where each channel of `to` lies among those of `from`. One that is not there lies past the end.
std::vector<int64_t> places_in(const Flags& from, const Flags& to) {
  const int64_t end = std::ranges::count(from, true);
  std::vector<int64_t> places;
  for (int64_t dense = 0, place = 0; dense < std::ssize(from); place += from[dense++] ? 1 : 0) {
    if (to[dense]) places.push_back(from[dense] ? place : end);
  }
  return places;
}

Tensor take(Tensor tensor, int axis, const std::vector<int64_t>& places) {
  Runtime& runtime = tensor.runtime();
  if (std::ranges::count(places, tensor.size(axis)) > 0) {
    Shape one_channel = tensor.shape();
    one_channel[axis] = 1;
    tensor = cat({tensor, Tensor::zeros(runtime, one_channel, {tensor.dtype()})}, axis).value();
  }
  return index_select(tensor, axis, Tensor::from(runtime, {std::ssize(places)}, places)).value();
}

}  // namespace

Shapes shapes_with(Shapes dense, const KeptChannels& kept, const std::string& source) {
  for (const auto& [name, axes] : kept) {
    bool fits = dense.contains(name) && dense.at(name).rank() == std::ssize(axes);
    for (int axis = 0; fits && axis < std::ssize(axes); ++axis) {
      if (axes[axis].empty()) continue;
      int64_t& size = dense.at(name)[axis];
      fits = size == std::ssize(axes[axis]);
      size = std::ranges::count(axes[axis], true);
      fits &= size > 0;
    }
    if (fits) continue;
    refuse_fmt(
        "{}: does not fit the model: its {} was cut from a tensor that the model lacks. Use the "
        "model, the image size and the channels that it was made for.",
        source, name);
  }
  return dense;
}

LazyTensors with_channels(LazyTensors state, const KeptChannels& from, const KeptChannels& to) {
  for (auto& [name, tensor] : state) {
    for (int axis = 0; axis < tensor.shape.rank(); ++axis) {
      Flags before = flags_of(from, name, axis);
      Flags after = flags_of(to, name, axis);
      if (before == after) continue;
      if (before.empty()) before.assign(after.size(), true);
      if (after.empty()) after.assign(before.size(), true);
      if (before.size() != after.size() || std::ranges::count(before, true) != tensor.shape[axis]) {
        refuse_fmt("{} {}: has other channels than its record says. Restore its file.", name,
                   tensor.shape);
      }
      const std::vector<int64_t> places = places_in(before, after);
      tensor.shape[axis] = std::ssize(places);
      tensor.get = [get = std::move(tensor.get), axis, places] {
        return take(get(), axis, places);
      };
    }
  }
  return state;
}

}  // namespace coppice::nn
