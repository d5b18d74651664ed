#include "nn/prune/pattern.h"

#include <cmath>
#include <vector>

#include "nn/slices.h"

namespace coppice::nn {

Tensor best_in_groups(const Parameter& weight, const ScoredSlice& slice, const Pattern& pattern) {
  const auto whole_values = [&](const Tensor& part) {
    return whole_of(weight, part).flat().to_vector<double>();
  };
  std::vector<double> scores = whole_values(slice.scores);
  const std::vector<double> live = whole_values(slice.mask.to(DType::kFloat32));
  for (double& score : scores) {
    score = std::isnan(score) ? INFINITY : (slice.ignores_sign ? std::abs(score) : score);
  }

  const Range held = weight.held();
  std::vector<uint8_t> is_best(held.size());
  for (int64_t own = held.begin; own < held.end; ++own) {
    const int64_t first = own - own % pattern.group;
    int64_t better = 0;
    for (int64_t other = first; other < first + pattern.group; ++other) {
      const bool wins =
          scores[other] > scores[own] || (scores[other] == scores[own] && other > own);
      if (live[other] != 0 && wins) ++better;
    }
    is_best[own - held.begin] = live[own] != 0 && better < pattern.kept;
  }
  return Tensor::from(slice.mask.runtime(), {held.size()}, is_best).to(DType::kBool);
}

}  // namespace coppice::nn
