#pragma once

#include <chrono>

#include "apps/trainer/growth_detector.h"
#include "apps/trainer/progress_meter.h"
#include "apps/trainer/rank.h"
#include "apps/trainer/run_state.h"
#include "apps/trainer/slowdown_detector.h"
#include "data/loader.h"
#include "dist/postmortem/flight_recorder.h"

namespace coppice::app {

// Follows the training loop for the post-mortem: notes where it is, times its steps, and warns when
// they slow down or memory grows. Without a Postmortem it does nothing.
class StepWatch {
 public:
  explicit StepWatch(const Rank& rank) : rank_(rank) {}

  // meter.next_batch(), for the step at `at`. A step lasts from one call to the next.
  const data::Batch* next_batch(ProgressMeter& meter, data::Loader& loader, const Position& at);

 private:
  using Clock = std::chrono::steady_clock;

  void end_step(dist::FlightRecorder& recorder, int64_t steps_done);
  void end_stretch(dist::FlightRecorder& recorder);
  void sample_memory(dist::FlightRecorder& recorder);

  const Rank& rank_;
  SlowdownDetector slowdown_;
  GrowthDetector growth_;
  int64_t steps_ = 0;

  std::optional<Clock::time_point> batch_came_at_;  // Of the step under way.
  Clock::duration waited_before_{};
  dist::StepTime stretch_;  // Sums.
  int64_t stretch_steps_ = 0;
};

}  // namespace coppice::app
