#pragma once

#include <cstddef>
#include <memory>

#include "tensor/runtime.h"

namespace coppice {

// Host memory that a stream can upload from while the host goes on: pinned, on a GPU. Slow to make,
// so make it once. Any thread may write to it; it must outlive the copies that use it.
class StagingBuffer {
 public:
  StagingBuffer(Runtime& runtime, int64_t bytes, Purpose purpose);
  StagingBuffer(const StagingBuffer&) = delete;
  StagingBuffer& operator=(const StagingBuffer&) = delete;
  ~StagingBuffer();

  std::byte* data() const { return memory_; }

 private:
  std::shared_ptr<const Runtime::Link> link_;
  int64_t bytes_;
  std::byte* memory_;
  Ledger::Entry entry_;
};

}  // namespace coppice
