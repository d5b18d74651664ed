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

  void replay();
  // Gives up the recording and its memory. May be called twice.
  void close();

 private:
  std::shared_ptr<const Runtime::Link> link_;
  std::unique_ptr<CaptureScope> scope_;
  std::unique_ptr<Recording> recording_;
  Ledger::Entry entry_;
};

}  // namespace coppice
