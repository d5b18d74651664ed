// See docs/lessons/tensor.md. To grade it: ./bazelw test //apps/lessons:tensor_test

#include "apps/lessons/graders.h"

using namespace coppice;

// Return matmul(relu(matmul(x, up)), down) + bias. Each rank has some columns of `up`, and the same
// rows of `down`. All have the same `x` and `bias`, and compute the same loss from the result. All
// four must get the gradients that one process would give them. No weight may travel.
Variable split_mlp(dist::ProcessGroup& group, const Variable& x, const Variable& up,
                   const Variable& down, const Variable& bias) {
  // Your answer goes here.
  return matmul(relu(matmul(x, up)), down) + bias;
}

int main() { return lesson::grade(lesson::check_tensor, split_mlp); }
