#pragma once

#include <cuda_runtime_api.h>

#include <array>
#include <chrono>
#include <cstddef>
#include <exception>
#include <functional>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "tensor/cuda/cuda_device.h"
#include "tensor/cuda/interop.h"
#include "tensor/cuda/stream_context.h"

namespace coppice::cuda {

// How the host waits for a device. CUDA's own waits never return from a collective whose peer has
// died, so this one polls, and between polls it runs health checks and watches the clock.
class Waiter {
 public:
  Waiter(std::string device_name, std::chrono::milliseconds limit,
         std::vector<cudaStream_t> streams);

  // `check` is polled for as long as someone else keeps it alive. It ends a wait by throwing.
  void watch(const std::shared_ptr<const HealthCheck>& check);

  void wait_for(cudaStream_t stream);
  void wait_for(cudaEvent_t event);
  void wait_for_all();

  // Waits for every stream, for those who cannot throw, and keeps a failure for later. False means
  // that the device is stuck, so that freeing anything on it would hang.
  bool drain() noexcept;
  void throw_kept_failure();

 private:
  void poll(const std::function<cudaError_t()>& query);
  bool is_busy() const noexcept;

  std::string device_name_;
  std::chrono::milliseconds limit_;
  std::vector<cudaStream_t> streams_;
  std::vector<std::weak_ptr<const HealthCheck>> checks_;
  std::exception_ptr kept_failure_;
  bool gave_up_ = false;
};

using EventHandle = Handle<cudaEvent_t, cudaEventDestroy>;

class DeviceContext;

// Something that holds CUDA handles but belongs to the user, and so may outlive its device. The
// device takes the handles back when it closes.
class Dependent {
 public:
  Dependent(const Dependent&) = delete;
  Dependent& operator=(const Dependent&) = delete;

  // Null once the device has closed.
  DeviceContext* context() const { return context_; }

 protected:
  explicit Dependent(DeviceContext& context);
  virtual ~Dependent();

 private:
  friend class DeviceContext;
  virtual void release_handles() noexcept = 0;
  // Lets go of whatever refers to `owner`.
  virtual void disown(const void* /*owner*/, const std::string& /*reason*/) {}

  DeviceContext* context_;
};

// What the parts of one open GPU share: its streams, its memory and the way to wait for it.
class DeviceContext {
 public:
  DeviceContext(const CudaOptions& options, CudaCard card, Ledger ledger);
  DeviceContext(const DeviceContext&) = delete;
  DeviceContext& operator=(const DeviceContext&) = delete;
  ~DeviceContext();

  const CudaOptions& options() const { return options_; }
  const CudaCard& card() const { return card_; }
  const std::string& name() const { return name_; }
  const Ledger& ledger() const { return ledger_; }
  cudaStream_t stream(StreamRole role) const { return streams_[static_cast<int>(role)].get(); }
  IndexFault* index_fault_on_device() const { return index_fault_on_device_; }
  int op_number(const char* op);
  Waiter& waiter() { return waiter_; }
  LaunchCounts& counts() { return counts_; }

  // CUDA's current device belongs to the thread, so every way into the back end calls this.
  void make_current() const;
  EventHandle make_event() const;
  // Throws an InputError if this card's libraries lack `dtype`.
  void require_support(const char* op, DType dtype) const;

  // As Device's.
  void* allocate(MemoryKind kind, int64_t bytes);
  void free(MemoryKind kind, void* memory) noexcept;
  bool is_staging_memory(const void* memory, int64_t bytes) const;

  // A host wait: runs `wait`, and then throws what kernels and earlier waits left to report.
  void wait_and_report(const std::function<void(Waiter&)>& wait);

  bool is_capturing() const { return is_capturing_; }
  void set_capturing(bool capturing) noexcept { is_capturing_ = capturing; }
  // Does what free() put off during the capture.
  void free_deferred() noexcept;
  // `action` completes "cannot capture a step that ...".
  void forbid_in_capture(const char* action) const;

  void disown_dependents(const void* owner, const std::string& reason);
  void release_dependents() noexcept;

 private:
  friend class Dependent;
  using StreamHandle = Handle<cudaStream_t, cudaStreamDestroy>;

  std::array<StreamHandle, 3> make_streams() const;
  IndexFault& index_fault() const { return *static_cast<IndexFault*>(index_fault_.get()); }

  CudaOptions options_;
  CudaCard card_;
  std::string name_;
  Ledger ledger_;
  Handle<void*, cudaFreeHost> index_fault_;
  IndexFault* index_fault_on_device_ = nullptr;
  std::vector<const char*> op_names_;
  std::array<StreamHandle, 3> streams_;
  Waiter waiter_;
  LaunchCounts counts_;
  std::map<const std::byte*, int64_t> staging_bytes_;
  bool is_capturing_ = false;
  std::vector<std::pair<MemoryKind, void*>> freed_in_capture_;
  std::set<Dependent*> dependents_;
};

// While it lives, this thread may make the calls that a capture otherwise takes for mistakes.
class CaptureExemption {
 public:
  explicit CaptureExemption(const DeviceContext& context) noexcept;
  CaptureExemption(const CaptureExemption&) = delete;
  CaptureExemption& operator=(const CaptureExemption&) = delete;
  ~CaptureExemption();

 private:
  cudaStreamCaptureMode mode_ = cudaStreamCaptureModeRelaxed;
  bool is_active_;
};

}  // namespace coppice::cuda
