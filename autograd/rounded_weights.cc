#include "autograd/rounded_weights.h"

#include "autograd/modes.h"
#include "tensor/copies.h"

namespace coppice {
namespace {

struct Current {
  const RoundedWeights* weights = nullptr;
};

bool is_same_view(const Tensor& a, const Tensor& b) {
  return a.shares_memory_with(b) && a.offset() == b.offset() && a.shape() == b.shape() &&
         a.strides() == b.strides();
}

}  // namespace

// A CPU does better to round each weight just before its use, which leaves it in the cache.
bool RoundedWeights::are_wanted(Runtime& runtime) {
  return runtime.state<AutogradModes>().casts_to_bf16 && !runtime.device().is_host() &&
         runtime.state<Current>().weights == nullptr;
}

Tensor RoundedWeights::find(const Tensor& tensor, DType dtype) {
  const RoundedWeights* current = tensor.runtime().state<Current>().weights;
  if (current == nullptr || dtype != DType::kBFloat16) return tensor;
  for (const auto& [weight, version, rounded] : current->entries_) {
    if (is_same_view(weight, tensor) && version == tensor.version()) return rounded;
  }
  return tensor;
}

RoundedWeights::RoundedWeights(Runtime& runtime, const std::vector<Tensor>& weights)
    : current_(runtime.state<Current>().weights) {
  std::vector<TensorCopy> copies;
  for (const Tensor& weight : weights) {
    if (weight.dtype() != DType::kFloat32) continue;
    entries_.push_back({weight, weight.version(), weight.empty_like(DType::kBFloat16)});
    copies.push_back({weight, entries_.back().rounded});
  }
  copy_all(copies);
  current_ = this;
}

RoundedWeights::~RoundedWeights() { current_ = nullptr; }

}  // namespace coppice
