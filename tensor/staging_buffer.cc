#include "tensor/staging_buffer.h"

#include <algorithm>

#include "base/text.h"

namespace coppice {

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
