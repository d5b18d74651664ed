// See docs/lessons/zero.md. To grade it: ./bazelw test //apps/lessons:zero_test

#include "apps/lessons/graders.h"

using namespace coppice;

// All ranks have the same `weights`, and each its own term of the `gradients`. Both have a row for
// each rank. update(row, gradient) changes a row in place, and has an optimiser's state for just
// one. Leave every rank with the weights that one optimiser would make from the sum of the
// gradients, and send no more than a ring all-reduce of them would.
void zero_step(dist::ProcessGroup& group, const Tensor& weights, const Tensor& gradients,
               const lesson::Update& update) {
  // Your answer goes here.
}

int main() { return lesson::grade(lesson::check_zero, zero_step); }
