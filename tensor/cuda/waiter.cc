#include "tensor/cuda/waiter.h"

#include <algorithm>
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

bool Waiter::settle() noexcept {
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

}  // namespace coppice::cuda
