#pragma once

#include "apps/lessons/lesson.h"

// The answer to exercises/deadlock.cc.
namespace coppice::lesson {

inline void train_unevenly(dist::ProcessGroup& group, const std::function<bool()>& next,
                           const std::function<void(bool)>& step) {
  while (true) {
    const bool has_batch = next();
    const Tensor ranks_with_one = Tensor::full(group.runtime(), {}, has_batch ? 1 : 0);
    group.all_reduce(ranks_with_one);
    if (ranks_with_one.item() == 0) return;
    step(has_batch);
  }
}

}  // namespace coppice::lesson
