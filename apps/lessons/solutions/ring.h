#pragma once

#include "apps/lessons/lesson.h"

// The answer to exercises/ring.cc.
namespace coppice::lesson {

inline void ring_all_reduce(int rank, const Tensor& chunks, const PassOn& pass_on) {
  const int64_t ranks = chunks.size(0);
  const auto chunk = [&](int64_t index) { return chunks.select(0, (index + ranks) % ranks); };
  const Tensor inbox = chunk(0).clone();
  // Reduce-scatter: each chunk goes once round the ring, and every rank adds its own term.
  for (int round = 1; round < ranks; ++round) {
    pass_on(chunk(rank - round), inbox);
    chunk(rank - round - 1).add_in_place(inbox);
  }
  // Now rank r has all of chunk r. All-gather: the finished chunks go round once more.
  for (int round = 0; round < ranks - 1; ++round)
    pass_on(chunk(rank - round), chunk(rank - round - 1));
}

}  // namespace coppice::lesson
