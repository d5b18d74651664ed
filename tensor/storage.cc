#include "tensor/storage.h"

#include <algorithm>

#include "base/text.h"

namespace coppice {

Storage::Storage(Runtime& runtime, int64_t bytes, Purpose purpose)
    : link_(runtime.link()),
      pool_(runtime.is_capturing() ? runtime.capture_->pool : Allocator::kGeneralPool),
      memory_(bytes > 0 ? runtime.allocator().allocate(bytes, pool_) : nullptr),
      entry_(runtime.ledger().enter(purpose, bytes)) {}

Storage::~Storage() {
  if (memory_ != nullptr && link_->is_open()) runtime().allocator().free(memory_);
}

std::byte* Storage::use() {
  CaptureScope* capture = runtime().capture_;
  if (capture != nullptr && capture->pool != pool_) capture->borrowed.insert(shared_from_this());
  return memory_;
}

StagingBuffer::StagingBuffer(Runtime& runtime, int64_t bytes, Purpose purpose)
    : link_(runtime.link()),
      bytes_(std::max<int64_t>(bytes, 1)),
      memory_(static_cast<std::byte*>(runtime.device().allocate(MemoryKind::kStaging, bytes_))),
      entry_(runtime.ledger().enter(purpose, bytes_)) {
  if (memory_ == nullptr) {
    fail_fmt(
        "out of host memory: could not reserve {} for batches. Use a smaller batch, or prefetch "
        "fewer.",
        readable_bytes(bytes));
  }
}

StagingBuffer::~StagingBuffer() {
  // Past Runtime::close(), which has reported this buffer, no device is left to take it back.
  if (!link_->is_open()) return;
  link_->get("a staging buffer").device().free(MemoryKind::kStaging, memory_, bytes_);
}

}  // namespace coppice
