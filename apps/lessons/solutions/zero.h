#pragma once

#include "apps/lessons/lesson.h"

// The answer to exercises/zero.cc.
namespace coppice::lesson {

inline void zero_step(dist::ProcessGroup& group, const Tensor& weights, const Tensor& gradients,
                      const Update& update) {
  const Tensor own = weights.select(0, group.rank());
  update(own, group.reduce_scatter(gradients));
  weights.copy_from(group.all_gather(own));
}

}  // namespace coppice::lesson
