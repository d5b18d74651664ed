#pragma once

#include <functional>
#include <map>
#include <memory>
#include <set>
#include <vector>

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

// Host work that goes before each replay.
struct ReplayHook {
  const void* owner;
  std::function<void()> action;
};

// A CUDA graph in the making. It holds the work of the compute stream, and of each other stream
// from the moment that one waits for captured work.
//
// Inside a graph an event is only an edge, and CUDA refuses edges that cross its border. So a
// replay begins by waiting for the outside events that the step waited for, and ends by recording
// those that the step recorded.
class Capture {
 public:
  explicit Capture(DeviceContext& context);
  Capture(const Capture&) = delete;
  Capture& operator=(const Capture&) = delete;
  // Throws the work away, unless finish() has taken it.
  ~Capture();

  bool includes(StreamRole role) const {
    return role == StreamRole::kCompute || side_streams_.contains(role);
  }

  // As Stream's, for any stream while the capture lasts.
  void record(StreamRole role, const std::shared_ptr<CudaEvent>& event);
  void wait(StreamRole role, const std::shared_ptr<CudaEvent>& event);

  void add_replay_hook(ReplayHook hook) { replay_hooks_.push_back(std::move(hook)); }

  std::unique_ptr<Recording> finish();

 private:
  using Graph = Handle<cudaGraph_t, cudaGraphDestroy>;

  cudaError_t end(Graph& graph) noexcept;

  DeviceContext& context_;
  EventHandle join_;
  LaunchCounts counts_before_;
  std::set<StreamRole> side_streams_;
  std::map<std::shared_ptr<CudaEvent>, EventHandle> edges_;
  std::set<std::shared_ptr<CudaEvent>> awaited_;
  std::vector<ReplayHook> replay_hooks_;
};

}  // namespace coppice::cuda
