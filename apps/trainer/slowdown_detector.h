#pragma once

#include <deque>
#include <optional>
#include <string>
#include <vector>

#include "dist/postmortem/rank_state.h"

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

}  // namespace coppice::app
