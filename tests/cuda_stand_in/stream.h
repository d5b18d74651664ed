#pragma once

#include <memory>
#include <set>
#include <thread>
#include <vector>

#include "tests/cuda_stand_in/process.h"

namespace coppice::stand_in {

struct GraphNode {
  Work work;
  std::set<size_t> before;  // Always earlier nodes.
};

struct Stream;

struct Capture {
  const Stream* origin;
  cudaStreamCaptureMode mode;
  std::thread::id thread;
  std::vector<Stream*> streams;
  std::vector<GraphNode> nodes;
  bool invalidated = false;
  bool ended = false;
};

// A place in a stream: after a task, or within a capture after some of its nodes.
struct Position {
  TaskPointer task;
  std::shared_ptr<Capture> capture;
  std::set<size_t> nodes;
};

struct Stream : Object {
  static constexpr const char* kKind = "stream";
  Position end;
};

struct Event : Object {
  static constexpr const char* kKind = "event";
  Position recorded;
};

struct Graph : Object {
  static constexpr const char* kKind = "graph";
  std::vector<GraphNode> nodes;
};

struct ExecutableGraph : Graph {
  static constexpr const char* kKind = "executable graph";
  TaskPointer last_launch;  // Launches of one executable graph never overlap.
};

// Like Find(), and refuses the default streams.
Stream& FindStream(cudaStream_t handle);

// Queues `work`, or adds it to the stream's capture.
void Submit(Stream& stream, Work work);

// Blocks the host until `task` is done.
void Synchronize(const TaskPointer& task);

// For a call that allocates, waits or queries: refuses it, and invalidates the capture, if a
// capture's mode forbids such calls on this thread.
void RequireNoCapture();

// Refuses a call that is illegal on something being captured, and invalidates `capture`.
[[noreturn]] void Invalidate(Capture& capture, cudaError_t status, const char* why);

}  // namespace coppice::stand_in
