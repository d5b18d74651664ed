#pragma once

#include <functional>

#include "apps/run/rank.h"
#include "apps/run/run_state.h"
#include "apps/task.h"
#include "data/loader.h"

namespace coppice::app {

// Adds up a task's loss and metrics on the device, so that no step waits to read them.
class Metrics {
 public:
  Metrics(Runtime& runtime, const Task& task);

  void add(const StepOutput& output, int64_t samples);
  // A collective: what all ranks have added since the last call.
  Scores collect(dist::ProcessGroup& group);

 private:
  const Task& task_;
  Tensor sums_;  // The samples, the loss, and then each metric.
};

// A collective. Scores every sample that can be read exactly once, and leaves the model in the mode
// it found. `after_batch` sees each batch of this rank.
Scores evaluate(const Rank& rank, const Task& task, nn::Module& model, data::Loader& loader,
                const std::function<void(const data::Batch&)>& after_batch);

}  // namespace coppice::app
