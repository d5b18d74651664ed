// See docs/lessons/naive.md. To grade it: ./bazelw test //apps/lessons:naive_test

#include "apps/lessons/graders.h"

using namespace coppice;

// `gradient` is that of the mean loss over this rank's `samples`. Other ranks may have more or
// fewer. Turn it, in place, into the gradient of the mean over all the ranks' samples.
void combine_gradient(dist::ProcessGroup& group, const Tensor& gradient, int64_t samples) {
  // Your answer goes here.
}

int main() { return lesson::grade(lesson::check_naive, combine_gradient); }
