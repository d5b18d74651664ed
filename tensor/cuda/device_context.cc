#include "tensor/cuda/device_context.h"
#include "tensor/backend/indexing.h"

#include <algorithm>
#include <atomic>
#include <thread>
#include <utility>

#include "base/text.h"
#include "tensor/cuda/status.h"

namespace coppice::cuda {
namespace {

using Clock = std::chrono::steady_clock;

// Short waits spin, for latency. Long ones nap, which leaves the core to the loader.
constexpr std::chrono::microseconds kSpinTime{200};
constexpr std::chrono::microseconds kNap{50};
// How long aborted work is given to leave the device.
constexpr std::chrono::milliseconds kAbortTime{5000};

}  // namespace

Waiter::Waiter(std::string device_name, std::chrono::milliseconds limit,
               std::vector<cudaStream_t> streams)
    : device_name_(std::move(device_name)), limit_(limit), streams_(std::move(streams)) {}

void Waiter::watch(const std::shared_ptr<const HealthCheck>& check) {
  std::erase_if(checks_, [](const auto& old) { return old.expired(); });
  checks_.push_back(check);
}

void Waiter::wait_for(cudaStream_t stream) {
  poll([stream] { return cudaStreamQuery(stream); });
}

void Waiter::wait_for(cudaEvent_t event) {
  poll([event] { return cudaEventQuery(event); });
}

void Waiter::wait_for_all() {
  for (cudaStream_t stream : streams_) wait_for(stream);
  gave_up_ = false;
}

void Waiter::poll(const std::function<cudaError_t()>& query) {
  const Clock::time_point start = Clock::now();
  // Closing after a timeout should not take as long again.
  const auto limit = gave_up_ ? std::min(limit_, kAbortTime) : limit_;
  cudaError_t status = query();
  for (; status == cudaErrorNotReady; status = query()) {
    forget_last_error();
    for (const auto& watched : checks_) {
      if (const auto check_health = watched.lock()) (*check_health)(start);
    }
    const auto waited = Clock::now() - start;
    if (std::chrono::duration_cast<std::chrono::milliseconds>(waited) > limit) {
      gave_up_ = true;
      fail_fmt(
          "{} has not finished its work after {} s. Another rank may have stopped, or the GPU has "
          "hung: see what nvidia-smi says.",
          device_name_, std::chrono::duration<double>(limit).count());
    }
    if (waited > kSpinTime) std::this_thread::sleep_for(kNap);
  }
  if (status != cudaSuccess) check(status, ("work on " + device_name_ + " failed").c_str());
}

bool Waiter::is_busy() const noexcept {
  const bool busy = std::ranges::any_of(
      streams_, [](cudaStream_t stream) { return cudaStreamQuery(stream) == cudaErrorNotReady; });
  forget_last_error();
  return busy;
}

bool Waiter::drain() noexcept {
  if (!gave_up_) {
    try {
      wait_for_all();
      return true;
    } catch (...) {
      if (!kept_failure_) kept_failure_ = std::current_exception();
    }
    const Clock::time_point deadline = Clock::now() + std::min(limit_, kAbortTime);
    while (is_busy() && Clock::now() < deadline) std::this_thread::sleep_for(kNap);
  }
  gave_up_ = is_busy();
  return !gave_up_;
}

void Waiter::throw_kept_failure() {
  if (kept_failure_) std::rethrow_exception(std::exchange(kept_failure_, nullptr));
}

Dependent::Dependent(DeviceContext& context) : context_(&context) {
  context.dependents_.insert(this);
}

Dependent::~Dependent() {
  if (context_ != nullptr) context_->dependents_.erase(this);
}

DeviceContext::DeviceContext(const CudaOptions& options, CudaCard card, Ledger ledger)
    : options_(options),
      card_(std::move(card)),
      name_(fmt::format("GPU {} ({})", options.ordinal, card_.name)),
      ledger_(std::move(ledger)),
      streams_(make_streams()),
      waiter_(name_, options.wait_limit,
              {streams_[0].get(), streams_[1].get(), streams_[2].get()}) {
  void* memory = nullptr;
  check(cudaHostAlloc(&memory, sizeof(IndexFault), cudaHostAllocMapped), "cudaHostAlloc");
  index_fault_ = {memory, ledger_.enter(Resource::kHandles)};
  index_fault() = {};
  check(cudaHostGetDevicePointer(&memory, index_fault_.get(), 0), "cudaHostGetDevicePointer");
  index_fault_on_device_ = static_cast<IndexFault*>(memory);
}

DeviceContext::~DeviceContext() {
  if (!waiter_.drain()) index_fault_.abandon();
}

std::array<DeviceContext::StreamHandle, 3> DeviceContext::make_streams() const {
  make_current();
  int lowest = 0;
  int highest = 0;
  check(cudaDeviceGetStreamPriorityRange(&lowest, &highest), "cudaDeviceGetStreamPriorityRange");
  std::array<StreamHandle, 3> streams;
  for (const StreamRole role :
       {StreamRole::kCompute, StreamRole::kCopy, StreamRole::kCommunication}) {
    // Other ranks wait for a collective, so it goes ahead of compute. The streams are non-blocking
    // because a library's use of the legacy default stream would otherwise spoil a capture.
    const int priority = role == StreamRole::kCommunication ? highest : lowest;
    cudaStream_t stream = nullptr;
    check(cudaStreamCreateWithPriority(&stream, cudaStreamNonBlocking, priority),
          "cudaStreamCreateWithPriority");
    streams[static_cast<int>(role)] = {stream, ledger_.enter(Resource::kHandles)};
  }
  return streams;
}

int DeviceContext::op_number(const char* op) {
  const auto number = std::ranges::find(op_names_, op) - op_names_.begin();
  if (number == std::ssize(op_names_)) op_names_.push_back(op);
  return static_cast<int>(number);
}

void DeviceContext::make_current() const { check(cudaSetDevice(options_.ordinal), name_.c_str()); }

EventHandle DeviceContext::make_event() const {
  make_current();
  cudaEvent_t event = nullptr;
  check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "cudaEventCreateWithFlags");
  return {event, ledger_.enter(Resource::kHandles)};
}

void DeviceContext::require_support(const char* op, DType dtype) const {
  if (dtype == DType::kBFloat16 && !card_.supports_bf16()) {
    refuse_fmt(
        "{}: bf16 needs a card of sm_80 or later, such as an A100, and {} is sm_{}. Use "
        "--precision fp32.",
        op, name_, card_.compute_capability);
  }
}

void* DeviceContext::allocate(MemoryKind kind, int64_t bytes) {
  make_current();
  // A captured step's pool grows while it is recorded. That is safe, as the memory outlives it.
  const CaptureExemption exemption(*this);
  void* memory = nullptr;
  const bool on_device = kind == MemoryKind::kDevice;
  const cudaError_t status =
      on_device ? cudaMalloc(&memory, bytes) : cudaHostAlloc(&memory, bytes, cudaHostAllocDefault);
  if (status == cudaErrorMemoryAllocation) {
    forget_last_error();
    return nullptr;
  }
  check(status, on_device ? "cudaMalloc" : "cudaHostAlloc");
  if (!on_device) staging_bytes_.emplace(static_cast<std::byte*>(memory), bytes);
  return memory;
}

void DeviceContext::free(MemoryKind kind, void* memory) noexcept {
  if (is_capturing_) {
    freed_in_capture_.emplace_back(kind, memory);
    return;
  }
  if (kind == MemoryKind::kStaging) staging_bytes_.erase(static_cast<std::byte*>(memory));
  // Queued work may still use the memory. CUDA would wait for it too, but without a bound.
  if (cudaSetDevice(options_.ordinal) == cudaSuccess && waiter_.drain()) {
    static_cast<void>(kind == MemoryKind::kDevice ? cudaFree(memory) : cudaFreeHost(memory));
  }
  forget_last_error();
}

bool DeviceContext::is_staging_memory(const void* memory, int64_t bytes) const {
  const auto after = staging_bytes_.upper_bound(static_cast<const std::byte*>(memory));
  if (after == staging_bytes_.begin()) return false;
  const auto& [start, size] = *std::prev(after);
  return reinterpret_cast<uintptr_t>(memory) + bytes <= reinterpret_cast<uintptr_t>(start) + size;
}

void DeviceContext::wait_and_report(const std::function<void(Waiter&)>& wait) {
  forbid_in_capture("waits for the device");
  make_current();
  waiter_.throw_kept_failure();
  wait(waiter_);
  if (std::atomic_ref(index_fault().raised).load() == 0) return;
  waiter_.wait_for_all();  // A kernel on another stream may be halfway through its report.
  const IndexFault fault = std::exchange(index_fault(), {});
  kernel::fail_on_index(op_names_.at(fault.op), fault.index, fault.size);
}

void DeviceContext::free_deferred() noexcept {
  for (const auto& [kind, memory] : std::exchange(freed_in_capture_, {})) free(kind, memory);
}

void DeviceContext::forbid_in_capture(const char* action) const {
  if (is_capturing_) {
    fail_fmt(
        "cannot capture a step that {}: a CUDA graph repeats only the device's work. Move that out "
        "of the step, or do not capture.",
        action);
  }
}

void DeviceContext::disown_dependents(const void* owner, const std::string& reason) {
  for (Dependent* dependent : dependents_) dependent->disown(owner, reason);
}

void DeviceContext::release_dependents() noexcept {
  // One at a time, because a recording may be the last owner of an event.
  while (!dependents_.empty()) {
    Dependent* dependent = dependents_.extract(dependents_.begin()).value();
    dependent->context_ = nullptr;
    dependent->release_handles();
  }
}

CaptureExemption::CaptureExemption(const DeviceContext& context) noexcept
    : is_active_(context.is_capturing() &&
                 cudaThreadExchangeStreamCaptureMode(&mode_) == cudaSuccess) {}

CaptureExemption::~CaptureExemption() {
  if (is_active_) static_cast<void>(cudaThreadExchangeStreamCaptureMode(&mode_));
}

}  // namespace coppice::cuda
