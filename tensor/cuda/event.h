#pragma once

#include "tensor/cuda/device_context.h"
#include "tensor/cuda/status.h"

namespace coppice::cuda {

// Its CUDA event never takes part in a capture, which would leave it unfit to be waited for.
class CudaEvent final : public Event, public Dependent {
 public:
  explicit CudaEvent(DeviceContext& context) : Dependent(context), handle_(context.make_event()) {}

  cudaEvent_t native() const { return handle_.get(); }

  void synchronize() override {
    if (context() == nullptr) return;  // The device finished its work before it closed.
    context()->wait_and_report([this](Waiter& waiter) { waiter.wait_for(native()); });
  }

 private:
  void release_handles() noexcept override { handle_ = {}; }

  EventHandle handle_;
};

inline void record_event(cudaEvent_t event, cudaStream_t stream) {
  check(cudaEventRecord(event, stream), "cudaEventRecord");
}

inline void wait_for_event(cudaStream_t stream, cudaEvent_t event) {
  check(cudaStreamWaitEvent(stream, event, cudaEventWaitDefault), "cudaStreamWaitEvent");
}

}  // namespace coppice::cuda
