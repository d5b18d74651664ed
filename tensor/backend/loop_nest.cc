#include "tensor/backend/loop_nest.h"

#include <algorithm>

namespace coppice {

LoopNest::LoopNest(std::initializer_list<const View*> views) {
  const View& first = **views.begin();
  const auto view_count = static_cast<int>(views.size());
  Shape axes;  // Those that loop at all, largest stride first.
  for (int axis = 0; axis < first.shape.rank(); ++axis) {
    if (first.shape[axis] == 1) continue;
    const auto is_outer = [&](int64_t other) {
      return first.strides[static_cast<int>(other)] >= first.strides[axis];
    };
    axes.insert(static_cast<int>(std::ranges::count_if(axes, is_outer)), axis);
  }
  for (const int64_t next : axes) {
    const auto axis = static_cast<int>(next);
    const int64_t size = first.shape[axis];
    const int last = sizes.rank() - 1;
    bool merges = last >= 0;
    for (int v = 0; merges && v < view_count; ++v) {
      merges = strides[v][last] == views.begin()[v]->strides[axis] * size;
    }
    if (merges) {
      sizes[last] *= size;
      for (int v = 0; v < view_count; ++v) strides[v].erase(last);
    } else {
      sizes.push_back(size);
    }
    for (int v = 0; v < view_count; ++v) strides[v].push_back(views.begin()[v]->strides[axis]);
  }
  if (sizes.rank() == 0) {
    sizes.push_back(1);
    for (int v = 0; v < view_count; ++v) strides[v].push_back(1);
  }
}

View or_zeros(const View& operand, const View& like, int64_t& zero) {
  if (operand) return operand;
  View zeros{&zero, like.dtype, like.shape, like.shape};
  for (int axis = 0; axis < like.shape.rank(); ++axis) zeros.strides[axis] = 0;
  return zeros;
}

}  // namespace coppice
