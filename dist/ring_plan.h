#pragma once

#include <cstdint>
#include <vector>

#include "base/range.h"

// The schedules of the ring collectives: arithmetic only, done before any byte moves.
//
// N ranks stand in a circle, and each only ever sends to the next and receives from the one before.
// The elements are cut into N chunks, as evenly as possible. Reduce-scatter and all-gather each
// take N - 1 rounds, in which every rank passes on one chunk. An all-reduce is one after the other,
// so each rank sends 2 (N - 1) / N times the tensor, however many ranks there are.
namespace coppice::dist {

// The elements that one rank sends and receives at the same time. Either range may be empty.
struct RingStep {
  bool operator==(const RingStep&) const = default;

  Range send;
  Range receive;
};

using RingPlan = std::vector<RingStep>;

// What is received is added to the rank's own elements, and no step receives more than `segment`.
// Rank r ends with the whole sum of chunk r, added in the order of ranks r + 1, r + 2, ..., r.
RingPlan plan_reduce_scatter(int64_t count, int rank, int size, int64_t segment);

// Rank r starts with chunk r, and ends with all of them.
RingPlan plan_all_gather(int64_t count, int rank, int size);

// The root's elements flow round the ring in segments, each passed on while the next arrives.
RingPlan plan_broadcast(int64_t count, int rank, int size, int root, int64_t segment);

}  // namespace coppice::dist
