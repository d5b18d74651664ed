#pragma once

#include <optional>

#include "apps/trainer/rank.h"
#include "dist/trace/job_trace.h"

namespace coppice::app {

// --trace: records this process's first steps, and writes the file as soon as it has them.
class StepTrace {
 public:
  explicit StepTrace(const Rank& rank);

  void begin_step();
  // These two are collectives.
  void end_step();
  // For a run with fewer steps. May be called twice.
  void finish();

 private:
  const Rank& rank_;
  std::optional<dist::JobTrace> trace_;
  int64_t steps_ = 0;
};

}  // namespace coppice::app
