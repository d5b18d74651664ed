#pragma once

#include <optional>
#include <string>

#include "apps/output/run_folder.h"
#include "apps/trainer/learner.h"
#include "apps/trainer/rank.h"

namespace coppice::app {

// Where a run has got to. `step` counts from the start of the level's schedule.
struct Position {
  int64_t level;
  int64_t epoch;
  int64_t step;
};

std::string percent(double fraction);

// Tells the console and the run folder what a run has done. Only the leader's does anything.
class RunLog {
 public:
  explicit RunLog(const Rank& rank);

  // "level 2 epoch 1/3"
  std::string label(const Position& position) const;

  void step(const Position& position, double learning_rate, const Scores& scores) const;
  void epoch(const Position& position, const Scores& train, const Scores& test,
             double images_per_second) const;
  // Saves the level's weights and masks. `result` needs neither its density nor its checksum.
  void level(LevelResult result, const Learner& learner);
  void ledger(int64_t level, const Balance& baseline, const Balance& now) const;
  // Batch norm accepts one value a channel, for the sake of short last batches, but learns nothing.
  void warn_of_idle_norms(const nn::Module& model) const;
  void summary(const Learner& learner, double seconds) const;

 private:
  const Rank& rank_;
  std::optional<RunFolder> folder_;
};

}  // namespace coppice::app
