#include "tensor/cuda/capture.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/text.h"

namespace coppice::cuda {
namespace {

using Executable = Handle<cudaGraphExec_t, cudaGraphExecDestroy>;

// How a graph is tied to the work around it.
struct Border {
  std::vector<StreamRole> side_streams;
  std::vector<std::shared_ptr<CudaEvent>> awaited;
  std::vector<std::weak_ptr<CudaEvent>> recorded;  // One that has gone, nobody can wait for.
  std::vector<ReplayHook> replay_hooks;
  EventHandle fence;
  LaunchCounts counts;  // Of what the graph holds.
};

// Part of its graph, so the ledger counts it among the caches too.
EventHandle make_fence(const DeviceContext& context) {
  cudaEvent_t event = nullptr;
  check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "cudaEventCreateWithFlags");
  return {event, context.ledger().enter(Resource::kPlans)};
}

class GraphRecording final : public Recording, public Dependent {
 public:
  GraphRecording(DeviceContext& context, Executable executable, Border border)
      : Dependent(context), executable_(std::move(executable)), border_(std::move(border)) {}

  ~GraphRecording() override {
    if (context() == nullptr) return;
    const CaptureExemption exemption(*context());
    executable_ = {};
  }

  void replay() override {
    if (context() == nullptr) fail("a recording was replayed after its device closed");
    context()->forbid_in_capture("replays another");
    if (!executable_) fail_fmt("cannot replay a captured step: {}", why_destroyed_);
    for (const ReplayHook& hook : border_.replay_hooks) hook.action();
    context()->make_current();
    cudaStream_t compute = context()->stream(StreamRole::kCompute);
    // The graph runs on the compute stream, but keeps its place on each stream that took part.
    for (const StreamRole role : border_.side_streams) order(context()->stream(role), compute);
    for (const auto& event : border_.awaited) wait_for_event(compute, event->native());
    check(cudaGraphLaunch(executable_.get(), compute), "cudaGraphLaunch");
    context()->counts().launches += border_.counts.launches;
    context()->counts().kernel_bytes += border_.counts.kernel_bytes;
    for (const auto& recorded : border_.recorded) {
      if (const auto event = recorded.lock()) record_event(event->native(), compute);
    }
    for (const StreamRole role : border_.side_streams) order(compute, context()->stream(role));
  }

 private:
  void order(cudaStream_t first, cudaStream_t second) const {
    record_event(border_.fence.get(), first);
    wait_for_event(second, border_.fence.get());
  }

  void release_handles() noexcept override {
    executable_ = {};
    border_ = {};
  }

  void disown(const void* owner, const std::string& reason) override {
    if (std::ranges::count(border_.replay_hooks, owner, &ReplayHook::owner) == 0) return;
    executable_ = {};
    border_.replay_hooks.clear();
    why_destroyed_ = reason;
  }

  Executable executable_;
  Border border_;
  std::string why_destroyed_;
};

}  // namespace

Capture::Capture(DeviceContext& context)
    : context_(context), join_(context.make_event()), counts_before_(context.counts()) {
  // In the global mode, a CUDA call on any other thread could spoil the capture.
  check(cudaStreamBeginCapture(context.stream(StreamRole::kCompute),
                               cudaStreamCaptureModeThreadLocal),
        "cudaStreamBeginCapture");
  context.set_capturing(true);
}

Capture::~Capture() {
  if (context_.is_capturing()) {
    Graph unwanted;
    end(unwanted);
  }
  context_.counts() = counts_before_;  // Recording does no work.
  // Freeing waits, and a health check may then abort NCCL, which a graph it cannot reach would
  // hang.
  context_.free_deferred();
}

void Capture::record(StreamRole role, const std::shared_ptr<CudaEvent>& event) {
  if (!includes(role)) {
    edges_.erase(event);
    return record_event(event->native(), context_.stream(role));
  }
  if (!edges_.contains(event)) edges_.emplace(event, context_.make_event());
  record_event(edges_.at(event).get(), context_.stream(role));
}

void Capture::wait(StreamRole role, const std::shared_ptr<CudaEvent>& event) {
  if (const auto edge = edges_.find(event); edge != edges_.end()) {
    wait_for_event(context_.stream(role), edge->second.get());
    if (role != StreamRole::kCompute) side_streams_.insert(role);
  } else if (includes(role)) {
    awaited_.insert(event);
  } else {
    wait_for_event(context_.stream(role), event->native());
  }
}

cudaError_t Capture::end(Graph& graph) noexcept {
  cudaStream_t compute = context_.stream(StreamRole::kCompute);
  // Every branch must lead back. If that fails, so does cudaStreamEndCapture, which says why.
  for (const StreamRole role : side_streams_) {
    if (cudaEventRecord(join_.get(), context_.stream(role)) == cudaSuccess) {
      static_cast<void>(cudaStreamWaitEvent(compute, join_.get(), cudaEventWaitDefault));
    }
  }
  cudaGraph_t native = nullptr;
  const cudaError_t status = cudaStreamEndCapture(compute, &native);
  forget_last_error();
  graph = {native, context_.ledger().enter(Resource::kPlans)};
  context_.set_capturing(false);
  return status;
}

std::unique_ptr<Recording> Capture::finish() {
  context_.make_current();
  // It goes at the end of this function: NCCL cannot close while a graph refers to it.
  Graph graph;
  check(end(graph), "cannot capture this step");
  cudaGraphExec_t native = nullptr;
  check(cudaGraphInstantiate(&native, graph.get(), cudaGraphInstantiateFlagUseNodePriority),
        "cudaGraphInstantiate");
  Executable executable(native, context_.ledger().enter(Resource::kPlans));
  Border border{.side_streams = {side_streams_.begin(), side_streams_.end()},
                .awaited = {awaited_.begin(), awaited_.end()},
                .replay_hooks = std::move(replay_hooks_),
                .counts = {context_.counts().launches - counts_before_.launches,
                           context_.counts().kernel_bytes - counts_before_.kernel_bytes}};
  for (const auto& [event, edge] : edges_) border.recorded.push_back(event);
  if (!side_streams_.empty()) border.fence = make_fence(context_);
  return std::make_unique<GraphRecording>(context_, std::move(executable), std::move(border));
}

}  // namespace coppice::cuda
