#include "apps/monitor/finite_check.h"

#include <algorithm>
#include <cmath>

namespace coppice::app {
namespace {

template <class Value>
bool all_finite(const Tensor& tensor) {
  // In memory order where that is possible, which spares the device a copy.
  const bool is_dense = tensor.is_contiguous(tensor.preferred_layout());
  return std::ranges::all_of((is_dense ? tensor.flat() : tensor).to_vector<Value>(),
                             [](Value value) { return std::isfinite(value); });
}

bool is_finite(const Tensor& tensor) {
  if (!is_floating(tensor.dtype())) return true;
  return tensor.dtype() == DType::kFloat64 ? all_finite<double>(tensor) : all_finite<float>(tensor);
}

}  // namespace

FiniteCheck::FiniteCheck(const NamedTensors& initial_state) {
  for (const auto& [name, tensor] : initial_state) {
    if (!is_finite(tensor)) exempt_.insert(name);
  }
}

std::string FiniteCheck::find_spoilt(dist::ProcessGroup& group, const NamedTensors& state) const {
  return std::ranges::max(group.all_gather_text("spoilt tensors", find_spoilt(state)));
}

std::string FiniteCheck::find_spoilt(const NamedTensors& state) const {
  const auto spoilt = std::ranges::find_if(state, [&](const auto& entry) {
    return !exempt_.contains(entry.first) && !is_finite(entry.second);
  });
  return spoilt == state.end() ? "" : spoilt->first;
}

}  // namespace coppice::app
