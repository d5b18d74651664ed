#pragma once

#include "apps/lessons/lesson.h"

// The answer to exercises/naive.cc.
namespace coppice::lesson {

inline void combine_gradient(dist::ProcessGroup& group, const Tensor& gradient, int64_t samples) {
  const Tensor all_samples = Tensor::full(group.runtime(), {}, static_cast<double>(samples));
  group.all_reduce(all_samples);
  gradient.copy_from((Variable(gradient) * samples / all_samples).value());
  group.all_reduce(gradient);
}

}  // namespace coppice::lesson
