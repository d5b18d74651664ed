#pragma once

#include "apps/lessons/lesson.h"

// The answer to exercises/tensor.cc.
namespace coppice::lesson {

inline Variable split_mlp(dist::ProcessGroup& group, const Variable& x, const Variable& up,
                          const Variable& down, const Variable& bias) {
  // A rank's hidden units need no other rank's, so the ReLU between the products costs no traffic.
  const Variable hidden = relu(matmul(dist::sum_gradient(group, x), up));
  return dist::all_reduce(group, matmul(hidden, down)) + bias;
}

}  // namespace coppice::lesson
