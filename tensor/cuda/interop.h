#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <string>
#include <utility>

#include "base/ledger.h"
#include "tensor/backend/device.h"

struct CUstream_st;  // A cudaStream_t points to one.

// For code that queues CUDA work of its own, such as a transport over NCCL. Each function throws an
// Error if its argument belongs to another kind of device.
namespace coppice::cuda {

// Queue work on it from inside Stream::submit(), which makes the device current. During a capture,
// that work becomes part of the graph.
CUstream_st* native_stream(Stream& stream);

// Whether queued work is unfinished. It does not wait.
bool is_busy(Stream& stream);

int ordinal_of(Device& device);
std::string pci_bus_id_of(Device& device);

using HealthCheck = std::function<void(std::chrono::steady_clock::time_point waiting_since)>;

// Has `check` polled during every host wait for the device, for as long as the result lives. To end
// a wait that would never end, it aborts its work on the device and throws. It must not wait for
// the device, or add a check.
[[nodiscard]] std::shared_ptr<const void> watch_health(Device& device, HealthCheck check);

// During a capture: has `action` run on the host before each replay, which it stops by throwing.
// `owner` must call destroy_graphs_of() before it goes.
void before_each_replay(Device& device, const void* owner, std::function<void()> action);

// Destroys each graph that has an action of `owner`, though a replay in flight goes on. Later
// replays fail, with `reason` after "cannot replay a captured step: ".
void destroy_graphs_of(Device& device, const void* owner, const std::string& reason);

// The one owner of a handle of CUDA, cuBLAS, cuDNN or NCCL, which `destroy` frees.
template <class Native, auto destroy>
class Handle {
 public:
  Handle() = default;
  Handle(Native native, Ledger::Entry entry) : native_(native), entry_(std::move(entry)) {}
  Handle(Handle&& other) noexcept
      : native_(std::exchange(other.native_, nullptr)), entry_(std::move(other.entry_)) {}
  Handle& operator=(Handle other) noexcept {
    std::swap(native_, other.native_);
    std::swap(entry_, other.entry_);
    return *this;
  }
  // Destroying fails only on a broken device, which a wait has reported already.
  ~Handle() {
    if (native_ != nullptr) static_cast<void>(destroy(native_));
  }

  Native get() const { return native_; }
  explicit operator bool() const { return native_ != nullptr; }
  // Leaves the handle to the end of the process, when destroying it would wait for a stuck device.
  void abandon() { native_ = nullptr; }

 private:
  Native native_ = nullptr;
  Ledger::Entry entry_;
};

}  // namespace coppice::cuda
