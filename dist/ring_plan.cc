#include "dist/ring_plan.h"

#include <algorithm>

namespace coppice::dist {
namespace {

// `index` wraps round the ring.
Range chunk_of(int64_t count, int size, int index) {
  return Range{0, count}.part((index % size + size) % size, size);
}

// Up to `length` elements of `whole`, from `offset` on. What lies outside `whole` is cut off.
Range segment_of(const Range& whole, int64_t offset, int64_t length) {
  const auto inside = [&](int64_t at) { return std::clamp(at, whole.begin, whole.end); };
  return {inside(whole.begin + offset), inside(whole.begin + offset + length)};
}

}  // namespace

RingPlan plan_reduce_scatter(int64_t count, int rank, int size, int64_t segment) {
  const int64_t longest_chunk = chunk_of(count, size, 0).size();
  RingPlan plan;
  for (int round = 1; round < size; ++round) {
    const Range send = chunk_of(count, size, rank - round);
    const Range receive = chunk_of(count, size, rank - round - 1);
    for (int64_t offset = 0; offset < longest_chunk; offset += segment) {
      plan.push_back({segment_of(send, offset, segment), segment_of(receive, offset, segment)});
    }
  }
  return plan;
}

RingPlan plan_all_gather(int64_t count, int rank, int size) {
  RingPlan plan;
  plan.reserve(size - 1);
  for (int round = 0; round < size - 1; ++round) {
    plan.push_back({chunk_of(count, size, rank - round), chunk_of(count, size, rank - round - 1)});
  }
  return plan;
}

RingPlan plan_broadcast(int64_t count, int rank, int size, int root, int64_t segment) {
  const Range to_send{0, (rank + 1) % size == root ? 0 : count};
  const Range to_receive{0, rank == root ? 0 : count};
  RingPlan plan;
  for (int64_t offset = 0; offset < count + segment; offset += segment) {
    plan.push_back(
        {segment_of(to_send, offset - segment, segment), segment_of(to_receive, offset, segment)});
  }
  return plan;
}

}  // namespace coppice::dist
