#include "dist/collectives/ring.h"

#include <algorithm>
#include <bit>

#include "tensor/backend/backend.h"

namespace coppice::dist {
namespace {

// `index` wraps round the ring.
Range chunk_of(int64_t count, int world_size, int index) {
  return Range{0, count}.part((index % world_size + world_size) % world_size, world_size);
}

// Up to `length` elements of `whole`, from `offset` on. What lies outside `whole` is cut off.
Range segment_of(const Range& whole, int64_t offset, int64_t length) {
  const auto inside = [&](int64_t at) { return std::clamp(at, whole.begin, whole.end); };
  return {inside(whole.begin + offset), inside(whole.begin + offset + length)};
}

// On the host a segment should stay in the cache. On a GPU each costs a call to NCCL.
int64_t segment_bytes(const Device& device) { return device.is_host() ? 512 << 10 : 16 << 20; }

View part_of(const View& data, const Range& range) {
  return {
      data.as<std::byte>() + range.begin * size_of(data.dtype), data.dtype, {range.size()}, {1}};
}

}  // namespace

// The ring all-reduce. N ranks stand in a circle, and each only ever sends to the next and receives
// from the one before. The tensor is cut into N chunks. In each of N - 1 rounds of reduce-scatter,
// a rank adds the chunk that it receives to its own copy, and sends that partial sum on in the next
// round, so that rank r ends with the whole sum of chunk r. In N - 1 rounds of all-gather, those
// sums go round once more, and are only copied. So every link is busy all the time, and a rank
// sends 2 (N - 1) / N times the tensor, however many ranks there are. Each chunk is summed once, on
// one path, which gives all ranks the same bits. With three ranks, and in brackets those whose
// terms a chunk holds:
//
//                      rank 0 sends      rank 1 sends      rank 2 sends
//   reduce-scatter     chunk 2           chunk 0           chunk 1
//                      chunk 1 (2+0)     chunk 2 (0+1)     chunk 0 (1+2)
//   all-gather         sum of chunk 0    sum of chunk 1    sum of chunk 2
//                      sum of chunk 2    sum of chunk 0    sum of chunk 1
//
// A large chunk travels in segments, so that what is received needs little scratch memory, and
// so that the next segment can be on its way while this one is summed.

RingPlan plan_reduce_scatter(int64_t count, int rank, int world_size, int64_t segment) {
  const int64_t longest_chunk = chunk_of(count, world_size, 0).size();
  RingPlan plan;
  for (int round = 1; round < world_size; ++round) {
    const Range send = chunk_of(count, world_size, rank - round);
    const Range receive = chunk_of(count, world_size, rank - round - 1);
    for (int64_t offset = 0; offset < longest_chunk; offset += segment) {
      plan.push_back({segment_of(send, offset, segment), segment_of(receive, offset, segment)});
    }
  }
  return plan;
}

RingPlan plan_all_gather(int64_t count, int rank, int world_size) {
  RingPlan plan;
  plan.reserve(world_size - 1);
  for (int round = 0; round < world_size - 1; ++round) {
    plan.push_back(
        {chunk_of(count, world_size, rank - round), chunk_of(count, world_size, rank - round - 1)});
  }
  return plan;
}

RingPlan plan_broadcast(int64_t count, int rank, int world_size, int root, int64_t segment) {
  const Range to_send{0, (rank + 1) % world_size == root ? 0 : count};
  const Range to_receive{0, rank == root ? 0 : count};
  RingPlan plan;
  for (int64_t offset = 0; offset < count + segment; offset += segment) {
    plan.push_back(
        {segment_of(to_send, offset - segment, segment), segment_of(to_receive, offset, segment)});
  }
  return plan;
}

Tensor Ring::make_scratch(Runtime& runtime, int64_t largest_bytes) {
  return Tensor::empty(runtime,
                       {std::clamp(largest_bytes, kSmallBytes, segment_bytes(runtime.device()))},
                       {.dtype = DType::kUInt8, .purpose = Purpose::kCommunication});
}

Ring::Ring(Stream& stream, Transport& transport, int rank, int world_size, const Tensor& scratch,
           kernel::BinaryOp op)
    : stream_(stream),
      transport_(transport),
      rank_(rank),
      world_size_(world_size),
      scratch_(scratch),
      op_(op) {}

void Ring::all_reduce(const View& data) {
  if (is_small(data)) {
    const Range all{0, data.count()};
    return all_reduce_by_doubling(part_of(data, all),
                                  part_of({View(scratch_).data, data.dtype}, all));
  }
  reduce_scatter(data);
  all_gather(data);
}

// The first send of recursive doubling, where all ranks begin with one.
void Ring::prepare_all_reduce(const View& data) {
  if (!is_small(data) || !std::has_single_bit(static_cast<unsigned>(world_size_))) return;
  transport_.send_ahead(stream_, part_of(data, {0, data.count()}), rank_ ^ 1);
}

View Ring::own_chunk(const View& data) const {
  return part_of(data, chunk_of(data.count(), world_size_, rank_));
}

void Ring::reduce_scatter(const View& data) {
  const View scratch{View(scratch_).data, data.dtype};
  const int64_t segment = scratch_.bytes() / size_of(data.dtype);
  const RingPlan plan = plan_reduce_scatter(data.count(), rank_, world_size_, segment);
  for (size_t i = 0; i < plan.size(); ++i) {
    const RingStep& step = plan[i];
    const View theirs = part_of(scratch, {0, step.receive.size()});
    const View ours = part_of(data, step.receive);
    pass_on(part_of(data, step.send), theirs);
    if (i + 1 < plan.size() && plan[i + 1].send != step.receive) {  // It does not need this sum.
      transport_.send_ahead(stream_, part_of(data, plan[i + 1].send), (rank_ + 1) % world_size_);
    }
    stream_.launch(kernel::Binary{.op = op_, .a = ours, .b = theirs, .output = ours});
  }
}

void Ring::all_gather(const View& data) {
  copy_round(data, plan_all_gather(data.count(), rank_, world_size_));
}

void Ring::broadcast(const View& data, int root) {
  const int64_t segment = scratch_.bytes() / size_of(data.dtype);
  copy_round(data, plan_broadcast(data.count(), rank_, world_size_, root, segment));
}

// Recursive doubling, for tensors so small that latency is all that counts. In round k, each rank
// swaps its whole sum so far with the rank whose number differs in bit k. So N = 2^n ranks take n
// steps, where the ring takes 2 (N - 1), but each sends n times the tensor. Any ranks beyond the
// largest power of two first hand their tensors to the lowest ones, and get the sum back at the
// end. Partners add the same two numbers, so all get one result.
void Ring::all_reduce_by_doubling(const View& data, const View& inbox) {
  const View nothing{nullptr, data.dtype, {0}, {1}};
  const auto exchange = [&](int peer, const View& outgoing, const View& incoming) {
    transport_.send_receive(stream_, outgoing, peer, incoming, peer);
  };
  // The lower rank's term comes first on both sides, which matters to the bits of a NaN.
  const auto add_term_of = [&](int peer) {
    stream_.launch(kernel::Binary{.op = op_,
                                  .a = rank_ < peer ? data : inbox,
                                  .b = rank_ < peer ? inbox : data,
                                  .output = data});
  };

  const auto core = static_cast<int>(std::bit_floor(static_cast<unsigned>(world_size_)));
  if (rank_ >= core) {
    exchange(rank_ - core, data, nothing);
    return exchange(rank_ - core, nothing, data);
  }
  const int extra = rank_ + core;
  if (extra < world_size_) {
    exchange(extra, nothing, inbox);
    add_term_of(extra);
  }
  for (int bit = 1; bit < core; bit *= 2) {
    exchange(rank_ ^ bit, data, inbox);
    add_term_of(rank_ ^ bit);
  }
  if (extra < world_size_) exchange(extra, data, nothing);
}

void Ring::pass_on(const View& outgoing, const View& incoming) {
  transport_.send_receive(stream_, outgoing, (rank_ + 1) % world_size_, incoming,
                          (rank_ + world_size_ - 1) % world_size_);
}

void Ring::copy_round(const View& data, const RingPlan& plan) {
  for (const RingStep& step : plan) pass_on(part_of(data, step.send), part_of(data, step.receive));
}

void TwoLevelRing::all_reduce(const View& data) {
  // Doubling pairs the nearest ranks first anyway.
  if (is_small(data)) return Ring::all_reduce(data);
  within_.reduce_scatter(data);
  across_.all_reduce(within_.own_chunk(data));
  within_.all_gather(data);
}

}  // namespace coppice::dist
