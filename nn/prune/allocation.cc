#include "nn/prune/allocation.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace coppice::nn {

int64_t share_of(int64_t count, double fraction) {
  return std::llrint(fraction * static_cast<double>(count));
}

std::vector<int64_t> erk_counts(const std::vector<Shape>& shapes, const std::vector<int64_t>& live,
                                int64_t kept) {
  std::vector<double> claims;
  claims.reserve(shapes.size());
  for (const Shape& shape : shapes) claims.push_back(std::reduce(shape.begin(), shape.end(), 0.0));
  // Layers that their share would fill come first, and leave what they cannot hold to the rest.
  std::vector<size_t> order(shapes.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](size_t layer) {
    return static_cast<double>(live[layer]) / std::max(claims[layer], 1.0);
  });

  std::vector<int64_t> counts(shapes.size());
  double open_claims = std::reduce(claims.begin(), claims.end());
  for (const size_t layer : order) {
    counts[layer] =
        std::min(live[layer], share_of(kept, claims[layer] / std::max(open_claims, 1.0)));
    kept -= counts[layer];
    open_claims -= claims[layer];
  }
  return counts;
}

double cubic_sparsity(double first, double last, double progress) {
  const double left = 1 - std::clamp(progress, 0.0, 1.0);
  return last + (first - last) * left * left * left;
}

}  // namespace coppice::nn
