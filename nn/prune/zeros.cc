#include "nn/prune/zeros.h"

#include <algorithm>
#include <bit>

#include "base/text.h"

namespace coppice::nn {
namespace {

// By their bits, so that no mode of the processor counts a tiny number as zero.
std::vector<uint8_t> nonzeros_of(const Tensor& weight) {
  const std::vector<float> values = weight.to_vector<float>();
  std::vector<uint8_t> is_nonzero(values.size());
  std::ranges::transform(values, is_nonzero.begin(),
                         [](float value) { return std::bit_cast<uint32_t>(value) << 1 != 0; });
  return is_nonzero;
}

bool fits_in_16_bits(const Tensor& weight) {
  return std::ranges::all_of(weight.to_vector<float>(), [](float value) {
    return std::bit_cast<uint32_t>(value) % (1 << 13) == 0;
  });
}

Tensor mask_of(const Tensor& weight, const std::vector<int64_t>& runs, const std::string& where) {
  std::vector<uint8_t> keeps = nonzeros_of(weight);
  auto zero = keeps.begin();
  for (size_t run = 0; run < runs.size(); ++run) {
    for (int64_t left = runs[run]; left > 0; --left) {
      zero = std::find(zero, keeps.end(), 0);
      if (zero == keeps.end()) {
        refuse_fmt(
            "{} has fewer zeros than the file says are pruned. Restore the file, or if you changed "
            "its tensors, save them without its metadata.",
            where);
      }
      *zero++ = run % 2;
    }
  }
  std::fill(zero, keeps.end(), 1);
  return Tensor::from(weight.runtime(), weight.shape(), keeps).to(DType::kBool);
}

}  // namespace

ZeroRuns zero_runs_of(const SparseState& state) {
  ZeroRuns all;
  for (const auto& [name, mask] : state.masks) {
    std::vector<int64_t>& runs = all[name];
    const std::vector<uint8_t> keeps = mask.get().to_vector<uint8_t>();
    if (std::ranges::count(keeps, 0) == 0) continue;
    const std::vector<uint8_t> is_nonzero = nonzeros_of(state.weights.at(name).get());
    runs.push_back(0);
    for (size_t i = 0; i < keeps.size(); ++i) {
      if (is_nonzero[i] != 0) continue;
      if (keeps[i] == runs.size() % 2) runs.push_back(0);
      ++runs.back();
    }
  }
  return all;
}

LazyTensors masks_from_runs(const LazyTensors& weights, const ZeroRuns& runs,
                            const std::string& source) {
  LazyTensors masks;
  for (const auto& [name, counts] : runs) {
    const auto found = weights.find(name);
    if (found == weights.end()) continue;  // Whoever loads the weights says that it is missing.
    masks[name] = {
        DType::kBool, found->second.shape,
        [get = found->second.get, own = counts, where = fmt::format("{}: {}", source, name)] {
          return mask_of(get(), own, where);
        }};
  }
  return masks;
}

LazyTensors masks_from_zeros(const LazyTensors& weights, const std::set<std::string>& layers,
                             const std::set<std::string>& may_be_new) {
  constexpr int64_t kFewestZeros = 8;
  constexpr int64_t kMostWeightsToAZero = 20;
  // Rounding to fp16 turns a dead filter into zeros, so there the whole model must have many.
  constexpr int64_t kMostRoundedWeightsToAZero = 100;
  int64_t all_weights = 0;
  int64_t all_zeros = 0;
  bool is_rounded = true;
  ZeroRuns runs;
  bool is_pruned = false;
  for (const std::string& name : layers) {
    const auto found = weights.find(name);
    if (found == weights.end() || !found->second.get) continue;
    const int64_t total = found->second.shape.count();
    const Tensor weight = found->second.get();
    const int64_t zeros = std::ranges::count(nonzeros_of(weight), 0);
    is_rounded = is_rounded && fits_in_16_bits(weight);
    all_weights += total;
    all_zeros += zeros < total ? zeros : 0;
    is_pruned |= zeros < total && zeros >= std::max(kFewestZeros, total / kMostWeightsToAZero);
    if (zeros < total || !may_be_new.contains(name)) runs[name] = {zeros};
  }
  if (is_rounded && all_zeros * kMostRoundedWeightsToAZero < all_weights) return {};
  return is_pruned ? masks_from_runs(weights, runs, "") : LazyTensors();
}

}  // namespace coppice::nn
