#pragma once

#include <functional>
#include <memory>

#include "tensor/runtime.h"

namespace coppice {

// The device work of one step, recorded once and replayed at will: a list of kernels on the CPU, a
// CUDA graph on a GPU. Recording does none of the work.
//
// A replay reads and writes the same memory as the recorded step, so change inputs, weights and
// masks in place. What the step did on the host is not repeated, and a step that reads a value back
// is refused. Run the step eagerly once beforehand, so that plans and workspaces exist. A step with
// collectives is recorded and replayed by all ranks together, and closed before its process group.
class CapturedStep {
 public:
  CapturedStep(Runtime& runtime, const std::function<void()>& step);
  CapturedStep(const CapturedStep&) = delete;
  CapturedStep& operator=(const CapturedStep&) = delete;
  ~CapturedStep();

  // Throws, before any work, if the recording is out of date: a weight has had its first mask, say.
  void replay();
  // Gives up the recording and its memory. May be called twice.
  void close();

  // The rest is for those who write ops.

  // If a step is being captured, has `action` run on the host before each of its replays. It keeps
  // host state in line with the replay, or throws if what the step relied on has changed.
  static void before_each_replay(Runtime& runtime, std::function<void()> action);

 private:
  std::shared_ptr<const Runtime::Link> link_;
  std::unique_ptr<CaptureScope> scope_;
  std::unique_ptr<Recording> recording_;
  Ledger::Entry entry_;
};

}  // namespace coppice
