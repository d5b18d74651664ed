#pragma once

#include <optional>

#include "apps/trainer/learner.h"
#include "apps/trainer/progress_meter.h"
#include "apps/trainer/rewind_point.h"
#include "apps/trainer/run_log.h"
#include "apps/trainer/task.h"

namespace coppice::app {

// Iterative pruning, as one rank does it: train, prune, rewind, repeat. With no levels after the
// dense one, it is plain training. The options are resolved, and their run folder is claimed.
class Trainer {
 public:
  Trainer(const Rank& rank, const Task& task, std::unique_ptr<nn::Module> model);

  void run();

 private:
  void prune_and_rewind(int64_t level);
  LevelResult train_level(int64_t level, int64_t first_step);
  // Leaves `position` at the next step.
  Scores train_epoch(Position& position, ProgressMeter& meter);
  Scores evaluate_epoch(const Position& position);
  void require_finite(const Scores& scores, const Position& position) const;

  const Rank& rank_;
  const Options& options_;
  const Task& task_;
  RunLog log_;
  Learner learner_;
  std::optional<RewindPoint> rewind_point_;
  // Last, so that their threads stop first.
  data::Loader train_loader_;
  data::Loader test_loader_;
};

}  // namespace coppice::app
