#include "tensor/storage.h"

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

}  // namespace coppice
