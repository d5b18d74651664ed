#pragma once

#include <cuda_runtime_api.h>

#include <chrono>
#include <exception>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "tensor/cuda/interop.h"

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
  bool settle() noexcept;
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

}  // namespace coppice::cuda
