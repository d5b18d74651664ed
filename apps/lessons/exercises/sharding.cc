// See docs/lessons/sharding.md. To grade it: ./bazelw test //apps/lessons:sharding_test

#include "apps/lessons/graders.h"

using namespace coppice;

// Return linear(x, weight), of whose weight each rank has an equal share of the `rows`. Each has
// its own samples in `x`, and the loss is the sum of theirs. With record_op(), give `x` and `rows`
// their gradients, without holding the whole weight from forward until backward.
Variable sharded_linear(dist::ProcessGroup& group, const Variable& x, const Variable& rows) {
  // Your answer goes here.
  return linear(x, rows);
}

int main() { return lesson::grade(lesson::check_sharding, sharded_linear); }
