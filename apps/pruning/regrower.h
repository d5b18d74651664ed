#pragma once

#include <cstdint>

#include "apps/cli/options.h"
#include "apps/run/rank.h"
#include "apps/run/run_state.h"
#include "apps/train/learner.h"
#include "apps/train/trainer.h"
#include "apps/train/workload.h"

namespace coppice::app {

// Throws InputError if a level is too short for --regrow to do anything.
void check_regrowth(const Options& options, const Workload& task);

// Carries out --regrow, on every pruned level. It remembers nothing: the position says what is due,
// so a run may resume at any step.
class Regrower {
 public:
  // It adds its figures to `state`.
  Regrower(const Rank& rank, Learner& learner, RunState& state, int64_t level_steps);

  // A collective. Says what it will do in this level, if anything.
  void announce() const;
  // A collective. Takes the step, and moves weights if that is due.
  void take(const Trainer::Step& step);

 private:
  bool is_on() const;
  bool is_due(int64_t step) const;
  // Returns whether it has used the batch up.
  bool regrow(const Trainer::Step& step);

  const Rank& rank_;
  const Options& options_;
  Learner& learner_;
  RunState& state_;
  const int64_t end_step_;
};

}  // namespace coppice::app
