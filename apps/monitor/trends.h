#pragma once

#include <array>
#include <cstdint>
#include <deque>
#include <optional>
#include <string>
#include <vector>

#include "dist/diagnostics/rank_state.h"

namespace coppice::app {

// Notices when steps have become slower than they were at first. It compares medians over stretches
// of steps, so that a checkpoint or a moment's load is not taken for a trend.
class SlowdownDetector {
 public:
  // How many seconds the next stretch should last at least: longer as the run goes on.
  double stretch_seconds() const;

  // Takes a stretch's mean step. Returns a warning for each further slowing by a third.
  std::optional<std::string> add(const dist::StepTime& mean, double seconds);

 private:
  std::vector<dist::StepTime> early_;
  std::deque<dist::StepTime> recent_;
  double seconds_ = 0;
  double warned_at_ = 0;  // Seconds in a step.
};

// Notices when a GPU spends much of its time waiting for the loader's workers.
class StarvationDetector {
 public:
  // Takes a step's seconds, and how many of them it waited for samples. Warns only once.
  std::optional<std::string> add(double seconds, double waited, int64_t workers);

 private:
  double seconds_ = 0;
  double waited_ = 0;
  bool has_warned_ = false;
};

// Notices memory that grows step after step. Warming up, or a new level, makes it jump once; a leak
// makes it rise in every stretch of steps. A slow leak shows only over long stretches, so there are
// several lengths.
class GrowthDetector {
 public:
  static constexpr int64_t kStepsPerSample = 4;

  // Returns a warning on a leak, and repeats it ever more seldom. `limit` is
  // in bytes of host memory.
  std::optional<std::string> add(const dist::MemorySample& sample, int64_t limit);

 private:
  // Each has every eighth sample of the one before.
  std::array<std::deque<dist::MemorySample>, 5> scales_;
  int64_t count_ = 0;
  int64_t quiet_until_ = 0;  // In samples.
};

}  // namespace coppice::app
