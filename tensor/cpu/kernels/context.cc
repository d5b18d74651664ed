#include "tensor/cpu/kernels/context.h"

#include <cstring>

#include "base/text.h"

namespace coppice::cpu {

void* Scratch::get_bytes(int64_t bytes) {
  constexpr int64_t kPage = 4096;
  if (bytes <= capacity_) return memory_.get();
  const int64_t capacity = (bytes + kPage - 1) / kPage * kPage;
  capacity_ = 0;
  memory_.reset();
  memory_.reset(std::aligned_alloc(kPage, capacity));
  if (!memory_) {
    fail_fmt(
        "out of memory on cpu: a kernel needs {} of workspace. Held now: {}. Use a smaller batch.",
        readable_bytes(bytes), ledger_.balance());
  }
  // Touch it now, rather than in whichever later step this thread first gets the largest tile.
  std::memset(memory_.get(), 0, capacity);
  capacity_ = capacity;
  entry_ = ledger_.enter(Resource::kReservedBytes, capacity);
  return memory_.get();
}

}  // namespace coppice::cpu
