// Stream capture, and the graphs that it makes.

#include <utility>

#include "tests/cuda_stand_in/stream.h"

namespace coppice::stand_in {
namespace {

bool AllLeadTo(const std::vector<GraphNode>& nodes, std::set<size_t> reached) {
  for (size_t i = nodes.size(); i-- > 0;) {
    if (!reached.contains(i)) return false;
    reached.insert(nodes[i].before.begin(), nodes[i].before.end());
  }
  return true;
}

void RequireMemoryStillLive(const Graph& graph) {
  for (const GraphNode& node : graph.nodes) {
    for (const void* block : node.work.blocks) {
      if (TheProcess().memory.blocks().contains(block)) continue;
      Refuse(cudaErrorIllegalAddress, "the graph uses memory at ", block, " that has been freed");
    }
  }
}

}  // namespace

extern "C" {

cudaError_t cudaStreamBeginCapture(cudaStream_t handle, cudaStreamCaptureMode mode) {
  return RuntimeCall(__func__, [&] {
    Stream& stream = FindStream(handle);
    if (stream.end.capture) Refuse(cudaErrorIllegalState, "the stream is already being captured");
    stream.end.capture =
        std::make_shared<Capture>(Capture{&stream, mode, std::this_thread::get_id(), {&stream}});
    TheProcess().captures.push_back(stream.end.capture);
  });
}

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus* status) {
  return RuntimeCall(__func__, [&] {
    const auto& capture = FindStream(stream).end.capture;
    Required(status) = !capture               ? cudaStreamCaptureStatusNone
                       : capture->invalidated ? cudaStreamCaptureStatusInvalidated
                                              : cudaStreamCaptureStatusActive;
  });
}

cudaError_t cudaStreamEndCapture(cudaStream_t handle, cudaGraph_t* graph) {
  return RuntimeCall(__func__, [&] {
    Required(graph) = nullptr;
    Stream& stream = FindStream(handle);
    const std::shared_ptr<Capture> capture = stream.end.capture;
    if (!capture) Refuse(cudaErrorIllegalState, "the stream is not being captured");
    if (capture->origin != &stream) {
      Invalidate(*capture, cudaErrorStreamCaptureUnmatched, "the capture began on another stream");
    }
    if (capture->mode != cudaStreamCaptureModeRelaxed &&
        capture->thread != std::this_thread::get_id()) {
      Invalidate(*capture, cudaErrorStreamCaptureWrongThread,
                 "the capture began on another thread");
    }
    std::vector<GraphNode> nodes = std::exchange(capture->nodes, {});
    const bool joined = AllLeadTo(nodes, stream.end.nodes);
    for (Stream* member : capture->streams) member->end = {.task = member->end.task};
    capture->ended = true;
    std::erase(TheProcess().captures, capture);
    if (capture->invalidated) Fail(cudaErrorStreamCaptureInvalidated, "the capture has failed");
    if (!joined) Refuse(cudaErrorStreamCaptureUnjoined, "work on a forked stream was not joined");
    Graph& result = Create<Graph>(graph);
    result.device = stream.device;
    result.nodes = std::move(nodes);
  });
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t* executable, cudaGraph_t handle,
                                 unsigned long long flags) {
  return RuntimeCall(__func__, [&] {
    // A priority is a hint, so no schedule heeds it.
    if (flags != 0 && flags != cudaGraphInstantiateFlagUseNodePriority) {
      Refuse(cudaErrorNotSupported, "these flags are not modelled");
    }
    const Graph& graph = Find<Graph>(handle);
    RequireCurrentDevice(graph);
    Create<ExecutableGraph>(executable).nodes = graph.nodes;
  });
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t handle) {
  return RuntimeCall(__func__, [&] {
    ExecutableGraph& graph = Find<ExecutableGraph>(executable);
    Stream& stream = FindStream(handle);
    RequireCurrentDevice(graph);
    RequireCurrentDevice(stream);
    if (stream.end.capture) {
      Invalidate(*stream.end.capture, cudaErrorStreamCaptureUnsupported,
                 "a graph cannot be launched during capture");
    }
    RequireMemoryStillLive(graph);
    Scheduler& scheduler = TheProcess().scheduler;
    const TaskPointer start = scheduler.Add({}, graph.device, {stream.end.task, graph.last_launch});
    std::vector<TaskPointer> tasks;
    for (const GraphNode& node : graph.nodes) {
      std::vector<TaskPointer> before = {start};
      for (const size_t other : node.before) before.push_back(tasks[other]);
      tasks.push_back(scheduler.Add(node.work, graph.device, std::move(before)));
    }
    tasks.push_back(start);
    stream.end.task = graph.last_launch = scheduler.Add({}, graph.device, std::move(tasks));
    ++TheProcess().counters.graph_launches;
  });
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  return RuntimeCall(__func__, [&] { Destroy<Graph>(graph); });
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t executable) {
  return RuntimeCall(__func__, [&] { Destroy<ExecutableGraph>(executable); });
}

}  // extern "C"
}  // namespace coppice::stand_in
