#pragma once

#include <chrono>
#include <optional>

#include "apps/cli/console.h"
#include "apps/monitor/trends.h"
#include "apps/run/rank.h"
#include "apps/run/run_state.h"
#include "data/loader.h"
#include "dist/diagnostics/flight_recorder.h"
#include "dist/diagnostics/job_trace.h"

namespace coppice::app {

// Follows the training loop for the post-mortem: notes where it is, times its steps, and warns when
// they slow down or memory grows. Without a Postmortem it only warns of a GPU that waits for data.
class StepWatch {
 public:
  explicit StepWatch(const Rank& rank) : rank_(rank) {}

  // loader.next(), for the step at `at`. A step lasts from one call to the next.
  const data::Batch* next_batch(ProgressMeter& meter, data::Loader& loader, const Position& at);

 private:
  using Clock = std::chrono::steady_clock;

  void watch_feeding(const data::Batch* batch, double waited);
  void end_step(dist::FlightRecorder& recorder, int64_t steps_done);
  void end_stretch(dist::FlightRecorder& recorder);
  void sample_memory(dist::FlightRecorder& recorder);

  const Rank& rank_;
  SlowdownDetector slowdown_;
  GrowthDetector growth_;
  StarvationDetector starvation_;
  std::optional<Stopwatch> since_last_batch_;  // Within an epoch.
  int64_t steps_ = 0;

  std::optional<Clock::time_point> batch_came_at_;  // Of the step under way.
  Clock::duration waited_before_{};
  dist::StepTime stretch_;  // Sums.
  int64_t stretch_steps_ = 0;
};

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
