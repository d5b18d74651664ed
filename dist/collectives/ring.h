#pragma once

#include <cstdint>
#include <vector>

#include "base/range.h"
#include "dist/transport/transport.h"
#include "tensor/backend/elementwise.h"
#include "tensor/tensor.h"

// The ring collectives, which ring.cc explains. A plan is one rank's schedule: arithmetic only,
// done before any byte moves.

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
RingPlan plan_reduce_scatter(int64_t count, int rank, int world_size, int64_t segment);

// Rank r starts with chunk r, and ends with all of them.
RingPlan plan_all_gather(int64_t count, int rank, int world_size);

// The root's elements flow round the ring in segments, each passed on while the next arrives.
RingPlan plan_broadcast(int64_t count, int rank, int world_size, int root, int64_t segment);

// Queues those plans on a stream, for any transport and device.
class Ring : public Collectives {
 public:
  // An all-reduce of at most this many bytes goes by recursive doubling instead.
  static constexpr int64_t kSmallBytes = 32 << 10;

  // As large as the most that one step receives before it is summed: all the extra memory needed.
  static Tensor make_scratch(Runtime& runtime, int64_t largest_bytes = INT64_MAX);
  // Rings may share their scratch memory if they never run at once. `op` takes the place of the
  // sum.
  Ring(Stream& stream, Transport& transport, int rank, int world_size, const Tensor& scratch,
       kernel::BinaryOp op = kernel::BinaryOp::kAdd);

  void all_reduce(const View& data) override;
  void prepare_all_reduce(const View& data) override;
  // These two take uneven chunks as well.
  void reduce_scatter(const View& data) override;
  void all_gather(const View& data) override;
  void broadcast(const View& data, int root) override;

  static bool is_small(const View& data) {
    return data.count() * size_of(data.dtype) <= kSmallBytes;
  }
  // The part of `data` whose sum reduce_scatter() leaves on this rank.
  View own_chunk(const View& data) const;

 private:
  void all_reduce_by_doubling(const View& data, const View& inbox);
  void pass_on(const View& outgoing, const View& incoming);
  void copy_round(const View& data, const RingPlan& plan);

  Stream& stream_;
  Transport& transport_;
  int rank_;
  int world_size_;
  const Tensor& scratch_;
  kernel::BinaryOp op_;
};

// For H machines of L ranks each. Each machine reduce-scatters, so that its rank l holds the
// machine's sum of chunk l. The H ranks that hold one chunk all-reduce it, and each machine
// all-gathers. Only 2 (H - 1) rounds cross the network, where the plain ring has 2 (H L - 1).
class TwoLevelRing final : public Ring {
 public:
  TwoLevelRing(const Ring& plain, Ring& within, Ring& across)
      : Ring(plain), within_(within), across_(across) {}

  void all_reduce(const View& data) override;

 private:
  Ring& within_;
  Ring& across_;
};

}  // namespace coppice::dist
