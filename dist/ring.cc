#include "dist/ring.h"

#include <utility>

#include "dist/doubling.h"

namespace coppice::dist {
namespace {

// On the host a segment should stay in the cache. On a GPU each costs a call to NCCL.
int64_t segment_bytes(const Device& device) { return device.is_host() ? 512 << 10 : 16 << 20; }

View part_of(const View& data, const Range& range) {
  return {
      data.as<std::byte>() + range.begin * size_of(data.dtype), data.dtype, {range.size()}, {1}};
}

}  // namespace

Tensor Ring::make_scratch(Runtime& runtime) {
  return Tensor::empty(runtime, {segment_bytes(runtime.device())},
                       {.dtype = DType::kUInt8, .purpose = Purpose::kCommunication});
}

Ring::Ring(Stream& stream, Transport& transport, int rank, int size, Tensor scratch)
    : stream_(stream),
      transport_(transport),
      rank_(rank),
      size_(size),
      scratch_(std::move(scratch)) {}

void Ring::all_reduce(const View& data) {
  if (data.count() * size_of(data.dtype) <= kSmallBytes) {
    const Range all{0, data.count()};
    return all_reduce_by_doubling(stream_, transport_, rank_, size_, part_of(data, all),
                                  part_of({View(scratch_).data, data.dtype}, all));
  }
  reduce_scatter(data);
  all_gather(data);
}

void Ring::reduce_scatter(const View& data) {
  const View scratch{View(scratch_).data, data.dtype};
  const int64_t segment = scratch_.bytes() / size_of(data.dtype);
  for (const RingStep& step : plan_reduce_scatter(data.count(), rank_, size_, segment)) {
    const View theirs = part_of(scratch, {0, step.receive.size()});
    const View ours = part_of(data, step.receive);
    pass_on(part_of(data, step.send), theirs);
    stream_.launch(
        kernel::Binary{.op = kernel::BinaryOp::kAdd, .a = ours, .b = theirs, .output = ours});
  }
}

void Ring::all_gather(const View& data) {
  copy_round(data, plan_all_gather(data.count(), rank_, size_));
}

void Ring::broadcast(const View& data, int root) {
  const int64_t segment = scratch_.bytes() / size_of(data.dtype);
  copy_round(data, plan_broadcast(data.count(), rank_, size_, root, segment));
}

void Ring::pass_on(const View& outgoing, const View& incoming) {
  transport_.send_receive(stream_, outgoing, (rank_ + 1) % size_, incoming,
                          (rank_ + size_ - 1) % size_);
}

void Ring::copy_round(const View& data, const RingPlan& plan) {
  for (const RingStep& step : plan) pass_on(part_of(data, step.send), part_of(data, step.receive));
}

}  // namespace coppice::dist
