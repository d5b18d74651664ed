#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "apps/cli/options.h"
#include "apps/monitor/figures.h"
#include "apps/monitor/run_log.h"
#include "apps/monitor/step_watch.h"
#include "apps/run/rank.h"
#include "apps/run/run_state.h"
#include "apps/train/learner.h"
#include "apps/train/workload.h"

namespace coppice::app {

// The training loop: the epochs of one level, each with its evaluation. It knows nothing of pruning
// or of checkpoints, which come in through the callbacks. Each call is a collective, and may throw
// Stop.
class Trainer {
 public:
  // The two uses of a step's batch. Either counts towards the training scores.
  struct Step {
    std::function<void()> update;
    std::function<void()> compute_gradients;  // See Learner::compute_gradients().
  };
  struct Callbacks {
    std::function<void()> before_step;
    std::function<void()> after_step;
    // It calls one of the two.
    std::function<void(const Step&)> take_step = [](const Step& step) { step.update(); };
  };

  // It moves `state` on.
  Trainer(const Rank& rank, const Workload& task, Learner& learner, RunState& state, RunLog& log);

  int64_t steps_per_epoch() const { return schedule_.steps_per_epoch; }
  // A constant learning rate in place of the schedule, or none.
  void hold_rate(std::optional<double> rate) { held_rate_ = rate; }

  // What is left of the epoch: after a rewind or a resume, that may be less than all, or nothing.
  void train_epoch(const Callbacks& callbacks);
  EpochFigures evaluate_epoch();
  // On the test set. Its loss need not be finite.
  Scores evaluate_cut(int64_t level);
  // Takes the run's first steps again, and logs nothing.
  void repeat_first_steps(int64_t steps);

  // Brings the scores from the device into the state.
  void collect_scores();
  [[noreturn]] void fail_as_not_finite(const std::string& what,
                                       const char* remedy = "Lower --lr") const;

 private:
  void start_epoch(const Position& at);
  void train_step(const data::Batch& batch, const Position& at, const Callbacks& callbacks);
  double rate_at(int64_t step) const;
  Scores evaluate_model(const std::string& label, data::Loader& loader,
                        const data::Dataset& samples);
  // Those of the last step, apart from the scores.
  TrainingFigures figures_with(const Scores& scores) const;

  const Rank& rank_;
  const Options& options_;
  const Workload& task_;
  Learner& learner_;
  RunState& state_;
  RunLog& log_;
  StepWatch step_watch_{rank_};
  data::Loader train_loader_;
  data::Loader test_loader_;
  std::unique_ptr<data::Loader> validation_loader_;
  const nn::Schedule schedule_;
  std::optional<double> held_rate_;
};

}  // namespace coppice::app
