#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "tensor/backend/stream.h"

namespace coppice {

enum class StreamRole { kCompute, kCopy, kCommunication };

enum class MemoryKind {
  kDevice,   // Where tensors live.
  kStaging,  // Host memory that the device copies from and to directly: pinned, on a GPU.
};

// Work that was recorded rather than done.
class Recording {
 public:
  virtual ~Recording() = default;
  // Does the work, in order with the compute stream.
  virtual void replay() = 0;
};

// A processor with its memory and streams. A Runtime owns one. The destructor frees library
// handles, then streams.
class Device {
 public:
  virtual ~Device() = default;

  virtual std::string name() const = 0;
  // Whether the host may dereference kDevice memory.
  virtual bool is_host() const = 0;

  // Aligned to 256 bytes, or null when memory has run out. Slow: the runtime caches it.
  virtual void* allocate(MemoryKind kind, int64_t bytes) = 0;
  virtual void free(MemoryKind kind, void* memory, int64_t bytes) noexcept = 0;
  // The most kDevice memory there could be, for the out-of-memory message.
  virtual int64_t memory_limit() const = 0;

  virtual Stream& stream(StreamRole role) = 0;
  virtual std::shared_ptr<Event> make_event() = 0;
  // Waits for every stream, and throws the first failure that no wait has reported yet.
  virtual void synchronize() = 0;

  // Between these two, work on the compute stream, and on streams that wait for it, is recorded.
  // end_recording() must be called even after a failure.
  virtual void begin_recording() = 0;
  virtual std::unique_ptr<Recording> end_recording() = 0;
};

}  // namespace coppice
