#include "tensor/cuda/stream_context.h"

#include <algorithm>
#include <bit>

#include "base/text.h"
#include "tensor/cuda/device_context.h"
#include "tensor/cuda/status.h"

namespace coppice::cuda {
namespace {

constexpr uint64_t kSmallestBlock = uint64_t{2} << 20;

}  // namespace

StreamContext::~StreamContext() {
  while (!blocks_.empty()) free_largest();
  if (counters_.memory != nullptr) device_.free(MemoryKind::kDevice, counters_.memory);
}

IndexFault* StreamContext::index_fault() const { return device_.index_fault_on_device(); }

int StreamContext::op_number(const char* op) const { return device_.op_number(op); }

void StreamContext::count_launch() const { ++device_.counts().launches; }

void StreamContext::count_bytes_of(const View& view) const {
  if (!view) return;
  int64_t bytes = size_of(view.dtype);
  for (int axis = 0; axis < view.shape.rank(); ++axis) {
    const bool repeats = axis < view.strides.rank() && view.strides[axis] == 0;
    bytes *= repeats ? std::min<int64_t>(view.shape[axis], 1) : view.shape[axis];
  }
  device_.counts().kernel_bytes += bytes;
}

void StreamContext::zero(const char* op, void* memory, int64_t bytes) const {
  if (bytes == 0) return;
  check(cudaMemsetAsync(memory, 0, bytes, stream_), op);
  count_launch();
}

unsigned* StreamContext::counters() {
  if (counters_.memory == nullptr) counters_ = allocate(kCounters * sizeof(unsigned));
  if (!are_counters_zero_) {
    zero("counters", counters_.memory, counters_.bytes);
    are_counters_zero_ = !device_.is_capturing();  // A capture does no work.
  }
  return static_cast<unsigned*>(counters_.memory);
}

StreamContext::Block StreamContext::allocate(int64_t bytes) {
  void* memory = device_.allocate(MemoryKind::kDevice, bytes);
  if (memory == nullptr) {
    fail_fmt(
        "out of memory on {}: a workspace of {} was needed, and the limit is {}. Held now: {}. "
        "Use a smaller batch, or bf16.",
        device_.name(), readable_bytes(bytes), readable_bytes(device_.card().memory_bytes),
        device_.ledger().balance());
  }
  return {memory, bytes, device_.ledger().enter(Resource::kReservedBytes, bytes)};
}

void* StreamContext::reserve(int64_t bytes) {
  if (blocks_.empty() || blocks_.back().bytes < bytes) {
    if (!blocks_.empty() && !blocks_.back().is_in_a_graph) free_largest();
    blocks_.push_back(
        allocate(static_cast<int64_t>(std::bit_ceil(std::max<uint64_t>(bytes, kSmallestBlock)))));
  }
  if (device_.is_capturing()) blocks_.back().is_in_a_graph = true;
  return blocks_.back().memory;
}

void StreamContext::free_largest() noexcept {
  device_.free(MemoryKind::kDevice, blocks_.back().memory);
  blocks_.pop_back();
}

}  // namespace coppice::cuda
