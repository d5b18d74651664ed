#include "tensor/backend/elementwise.h"
#include "tensor/backend/loop_nest.h"
#include "tensor/cuda/families.h"
#include "tensor/cuda/kernels/elements.h"
#include "tensor/cuda/kernels/table.h"

namespace coppice::cuda {
namespace {

// It has no padding, whose stale bytes would travel with it.
struct CopySlot {
  const void* input;
  void* output;
  int64_t count;
  int input_dtype;
  int output_dtype;
};

template <class Visitor>
__device__ void with_type(int number, const Visitor& visitor) {
  const auto dtype = static_cast<DType>(number);
  if (dtype == DType::kBFloat16) return visitor(BFloat16{});
  if (dtype == DType::kFloat32) return visitor(float{});
  if (dtype == DType::kFloat64) return visitor(double{});
  visitor(int64_t{});
}

// A thread has several loads under way at once.
template <class From, class To>
__device__ void copy_range(const From* input, To* output, int64_t start, int64_t end) {
  constexpr int kBatch = 8;
  for (int64_t at = start + threadIdx.x; at < end; at += kBatch * kBlockSize) {
    From values[kBatch];
    COPPICE_UNROLL
    for (int i = 0; i < kBatch; ++i)
      values[i] = at + i * kBlockSize < end ? input[at + i * kBlockSize] : From{};
    COPPICE_UNROLL
    for (int i = 0; i < kBatch; ++i) {
      if (at + i * kBlockSize < end) output[at + i * kBlockSize] = convert<To>(values[i]);
    }
  }
}

COPPICE_KERNEL copy_many_kernel(const __grid_constant__ Table<CopySlot> table) {
  const auto share = table.share();
  with_type(share.slot.input_dtype, [&](auto from) {
    with_type(share.slot.output_dtype, [&](auto to) {
      copy_range(static_cast<const decltype(from)*>(share.slot.input),
                 static_cast<decltype(to)*>(share.slot.output), share.start, share.end);
    });
  });
}

CopySlot slot_of(const kernel::Copy& copy) {
  const int64_t count = can_share_launch(copy) ? copy.input.count() : 0;
  return {copy.input.data, copy.output.data, count, static_cast<int>(copy.input.dtype),
          static_cast<int>(copy.output.dtype)};
}

}  // namespace

bool can_share_launch(const kernel::Copy& copy) {
  if (copy.input.dtype < DType::kInt64 || copy.output.dtype < DType::kInt64) return false;
  const LoopNest nest({&copy.output, &copy.input});
  return nest.sizes.rank() == 1 && nest.strides[0][0] == 1 && nest.strides[1][0] == 1;
}

void launch_shared_copies(StreamContext& context, const kernel::CopyMany& call) {
  for_each_table("copy", call.copies, slot_of, [&](const Table<CopySlot>& table, int64_t blocks) {
    launch(context, "copy", blocks, copy_many_kernel, table);
  });
}

}  // namespace coppice::cuda
