#include "tests/cuda_stand_in/stream.h"

#include <utility>

namespace coppice::stand_in {
namespace {

cudaStreamCaptureMode& ThreadCaptureMode() {
  thread_local cudaStreamCaptureMode mode = cudaStreamCaptureModeGlobal;
  return mode;
}

void ReportStickyError() {
  if (TheProcess().sticky_error != cudaSuccess) Fail(TheProcess().sticky_error, "a kernel failed");
}

// The first query finds pending work unfinished. Asking again counts as waiting.
bool Query(const TaskPointer& task) {
  if (task && !task->done) {
    if (++task->queries == 1) return false;
    if (task->queries == 2) ++TheProcess().counters.polled_waits;
    if (!TheProcess().scheduler.Advance(task)) return false;
  }
  ReportStickyError();
  return true;
}

TaskPointer TaskToAwait(cudaStream_t handle) {
  const Position& end = FindStream(handle).end;
  if (end.capture) {
    Invalidate(*end.capture, cudaErrorStreamCaptureUnsupported, "the stream is being captured");
  }
  RequireNoCapture();
  return end.task;
}

TaskPointer TaskToAwait(cudaEvent_t handle) {
  const Position& recorded = Find<Event>(handle).recorded;
  if (recorded.capture) {
    Invalidate(*recorded.capture, cudaErrorCapturedEvent,
               "the event was last recorded in a capture");
  }
  RequireNoCapture();
  return recorded.task;
}

template <typename Handle>
cudaError_t QueryCall(const char* call, Handle handle) {
  bool ready = true;
  const cudaError_t status = RuntimeCall(call, [&] { ready = Query(TaskToAwait(handle)); });
  return ready ? status : cudaErrorNotReady;
}

void WaitForCapturedEvent(Stream& stream, const Position& recorded) {
  Capture& capture = *recorded.capture;
  if (capture.ended) {
    Refuse(cudaErrorCapturedEvent, "the event was last recorded in a capture that has ended");
  }
  if (!stream.end.capture) {
    stream.end.capture = recorded.capture;
    capture.streams.push_back(&stream);
  } else if (stream.end.capture != recorded.capture) {
    capture.invalidated = true;
    Invalidate(*stream.end.capture, cudaErrorStreamCaptureMerge, "it would merge two captures");
  }
  stream.end.nodes.insert(recorded.nodes.begin(), recorded.nodes.end());
}

void CreateStream(cudaStream_t* stream, unsigned flags) {
  if (flags > cudaStreamNonBlocking) Refuse(cudaErrorInvalidValue, "unknown flags ", flags);
  Create<Stream>(stream);
}

}  // namespace

Stream& FindStream(cudaStream_t handle) {
  if (handle == nullptr || handle == cudaStreamLegacy || handle == cudaStreamPerThread) {
    Refuse(cudaErrorInvalidResourceHandle, "the default stream is not to be used");
  }
  return Find<Stream>(handle);
}

void Submit(Stream& stream, Work work) {
  Position& end = stream.end;
  if (!end.capture) {
    end.task = TheProcess().scheduler.Add(std::move(work), stream.device, {end.task});
    return;
  }
  if (end.capture->invalidated) Fail(cudaErrorStreamCaptureInvalidated, "the capture has failed");
  end.capture->nodes.push_back({std::move(work), end.nodes});
  end.nodes = {end.capture->nodes.size() - 1};
}

void Synchronize(const TaskPointer& task) {
  ++TheProcess().counters.host_synchronizations;
  // By value: another thread may move the stream on while this one waits.
  BlockUntil([task] { return TheProcess().scheduler.Advance(task); });
  ReportStickyError();
}

void Invalidate(Capture& capture, cudaError_t status, const char* why) {
  capture.invalidated = true;
  Refuse(status, why);
}

void RequireNoCapture() {
  const cudaStreamCaptureMode thread_mode = ThreadCaptureMode();
  if (thread_mode == cudaStreamCaptureModeRelaxed) return;
  for (const auto& capture : TheProcess().captures) {
    const bool forbids = capture->thread == std::this_thread::get_id()
                             ? capture->mode != cudaStreamCaptureModeRelaxed
                             : capture->mode == cudaStreamCaptureModeGlobal &&
                                   thread_mode == cudaStreamCaptureModeGlobal;
    if (forbids) {
      Invalidate(*capture, cudaErrorStreamCaptureUnsupported, "not permitted during capture");
    }
  }
}

// With C linkage, these are the functions that the vendor's header declares, namespace or not.
extern "C" {

cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode* mode) {
  return RuntimeCall(__func__, [&] { std::swap(Required(mode), ThreadCaptureMode()); });
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned flags) {
  return RuntimeCall(__func__, [&] { CreateStream(stream, flags); });
}

// A priority is a hint, so no schedule heeds it.
cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned flags, int) {
  return RuntimeCall(__func__, [&] { CreateStream(stream, flags); });
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  return RuntimeCall(__func__, [&] {
    if (const auto& capture = FindStream(stream).end.capture) {
      Invalidate(*capture, cudaErrorStreamCaptureUnsupported, "the stream is being captured");
    }
    for (const auto& [handle, object] : TheProcess().objects) {
      if (object->streams_in_use.contains(stream)) {
        Refuse(cudaErrorIllegalState, "a live ", object->kind, " still uses the stream");
      }
    }
    Destroy<Stream>(stream);
  });
}

cudaError_t cudaStreamQuery(cudaStream_t stream) { return QueryCall(__func__, stream); }

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  return RuntimeCall(__func__, [&] { Synchronize(TaskToAwait(stream)); });
}

cudaError_t cudaStreamWaitEvent(cudaStream_t handle, cudaEvent_t event, unsigned flags) {
  return RuntimeCall(__func__, [&] {
    if (flags != cudaEventWaitDefault) Refuse(cudaErrorNotSupported, "flags are not modelled");
    Stream& stream = FindStream(handle);
    const Position& recorded = Find<Event>(event).recorded;
    if (recorded.capture) return WaitForCapturedEvent(stream, recorded);
    if (!recorded.task) return;
    if (stream.end.capture) {
      Invalidate(*stream.end.capture, cudaErrorStreamCaptureIsolation,
                 "a captured stream waits for an event from outside the capture");
    }
    stream.end.task =
        TheProcess().scheduler.Add({}, stream.device, {stream.end.task, recorded.task});
  });
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned flags) {
  return RuntimeCall(__func__, [&] {
    if ((flags & ~(cudaEventBlockingSync | cudaEventDisableTiming)) != 0) {
      Refuse(cudaErrorInvalidValue, "unknown flags ", flags);
    }
    Create<Event>(event);
  });
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  return RuntimeCall(__func__, [&] { Destroy<Event>(event); });
}

cudaError_t cudaEventRecord(cudaEvent_t event_handle, cudaStream_t stream_handle) {
  return RuntimeCall(__func__, [&] {
    Event& event = Find<Event>(event_handle);
    Stream& stream = FindStream(stream_handle);
    if (event.device != stream.device) {
      Refuse(cudaErrorInvalidResourceHandle, "the event and the stream are on different devices");
    }
    if (!stream.end.capture) Submit(stream, {});
    event.recorded = stream.end;
  });
}

cudaError_t cudaEventQuery(cudaEvent_t event) { return QueryCall(__func__, event); }

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  return RuntimeCall(__func__, [&] { Synchronize(TaskToAwait(event)); });
}

cudaError_t cudaDeviceSynchronize() {
  return RuntimeCall(__func__, [&] {
    for (const auto& capture : TheProcess().captures) {
      if (capture->origin->device == ThisThread().device) {
        Invalidate(*capture, cudaErrorStreamCaptureUnsupported, "not permitted during capture");
      }
    }
    Synchronize(TheProcess().scheduler.AfterEverythingOn(ThisThread().device));
  });
}

}  // extern "C"
}  // namespace coppice::stand_in
