#pragma once

#include <array>
#include <initializer_list>

#include "tensor/backend/view.h"

namespace coppice {

// The fewest loops that walk several views of one shape together, in the first view's memory
// order. Views with no gaps and one layout need a single loop with strides of 1.
struct LoopNest {
  static constexpr int kMaxViews = 4;

  explicit LoopNest(std::initializer_list<const View*> views);

  Shape sizes;  // Outermost first; at least one.
  std::array<Strides, kMaxViews> strides;
};

// `operand`, or if it was left out, `zero` broadcast to the shape and dtype of `like`.
View or_zeros(const View& operand, const View& like, int64_t& zero);

}  // namespace coppice
