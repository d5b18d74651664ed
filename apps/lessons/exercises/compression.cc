// See docs/lessons/compression.md. To grade it: ./bazelw test //apps/lessons:compression_test

#include "apps/lessons/graders.h"

using namespace coppice;

// Return a matrix of rank 1, the same on all ranks, that is close to the mean of their `gradient`s
// [m, n]. average(t) replaces t by its mean over the ranks, and may be given m + n numbers in all.
// Take one step of power iteration from `memory.q` [n, 1], and leave the new q there. Keep what you
// did not send in `memory.error` [m, n], and add it to the next gradient.
Tensor power_step(const Tensor& gradient, lesson::PowerMemory& memory,
                  const lesson::Average& average) {
  // Your answer goes here.
  return gradient;
}

int main() { return lesson::grade(lesson::check_compression, power_step); }
