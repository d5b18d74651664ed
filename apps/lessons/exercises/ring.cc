// See docs/lessons/ring.md. To grade it: ./bazelw test //apps/lessons:ring_test

#include "apps/lessons/graders.h"

using namespace coppice;

// `chunks` has a row for each rank. Leave the sum over the ranks in all of it, on every rank.
// pass_on(outgoing, incoming) sends to the next rank, and receives from the one before. Pass no
// more than one chunk at a time, and make no more rounds than you need.
void ring_all_reduce(int rank, const Tensor& chunks, const lesson::PassOn& pass_on) {
  // Your answer goes here.
}

int main() { return lesson::grade(lesson::check_ring, ring_all_reduce); }
