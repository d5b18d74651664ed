#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <typeinfo>
#include <utility>

#include "tensor/backend/view.h"

namespace coppice {

class Backend;

// A point in a stream's work. It may be recorded again and again; each wait means the latest
// recording, and an event that was never recorded has been reached.
class Event {
 public:
  virtual ~Event() = default;
  // Blocks the host until the point is reached.
  virtual void synchronize() = 0;
};

// Is told before and after a stream queues each kernel.
class LaunchObserver {
 public:
  virtual ~LaunchObserver() = default;
  virtual void before(const std::type_info& call) = 0;
  virtual void after() = 0;
};

// An ordered queue of work on a device. Every kernel, copy and transfer goes through one, which is
// what lets a step be recorded and replayed. A call may return before its work is done, so the
// memory must stay valid until then, and a failure may surface at a later wait().
// Only the thread that owns the runtime may use it.
class Stream {
 public:
  using Task = std::function<void(Backend&)>;

  virtual ~Stream() = default;

  // The one launch point. On a host device the task is the work; elsewhere it queues the work.
  virtual void submit(Task task) = 0;

  // The caller includes tensor/backend/backend.h, which public headers leave out.
  template <class Call>
  void launch(Call call) {
    if (observer_ != nullptr) observer_->before(typeid(Call));
    submit([call = std::move(call)](auto& backend) { backend.run(call); });
    if (observer_ != nullptr) observer_->after();
  }
  // Null for none. It must stay alive until it is replaced.
  void observe(LaunchObserver* observer) { observer_ = observer; }

  // Calls `function` on the host, on any thread, when the stream's work gets here. It must not
  // throw or use the device, and `argument` must outlive any recording of it.
  virtual void call_on_host(void (*function)(void*), void* argument) {
    submit([function, argument](Backend&) { function(argument); });
  }

  virtual void upload(void* device_memory, const void* host_memory, int64_t bytes) = 0;
  virtual void download(void* host_memory, const void* device_memory, int64_t bytes) = 0;

  virtual void record(const std::shared_ptr<Event>& event) = 0;
  // Later work on this stream starts only once the event is reached.
  virtual void wait(const std::shared_ptr<Event>& event) = 0;
  // Blocks the host until all work so far is done.
  virtual void synchronize() = 0;

 private:
  LaunchObserver* observer_ = nullptr;
};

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
