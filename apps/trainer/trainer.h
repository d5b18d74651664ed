#pragma once

#include <optional>
#include <string>

#include "apps/trainer/checkpointer.h"
#include "apps/trainer/finite_check.h"
#include "apps/trainer/learner.h"
#include "apps/trainer/progress_meter.h"
#include "apps/trainer/pruner.h"
#include "apps/trainer/rewind_point.h"
#include "apps/trainer/run_log.h"
#include "apps/trainer/schedule.h"
#include "apps/trainer/step_watch.h"
#include "apps/trainer/task.h"

namespace coppice::app {

// Iterative pruning, as one rank does it: train, prune, rewind, repeat. With no levels after the
// dense one, it is plain training. The options are resolved, and their run folder is claimed.
class Trainer {
 public:
  // `recipe` goes into the checkpoints.
  Trainer(const Rank& rank, const Task& task, const Extensions& extensions, std::string recipe);

  // Goes on from the folder's checkpoint, if it has one. Returns 0 when the run is done, or else
  // the signal that stopped it.
  int run();
  const nn::Module& model() const { return learner_.model(); }

 private:
  // The loop: trainer.cc.
  void train_levels();
  void begin_next_level();
  void restart_training();
  int64_t first_step_after_pruning() const;
  void train_level();
  void train_epoch();
  void start_epoch(const Position& position);
  void train_step(const data::Batch& batch, const Position& position);
  double rate_at(int64_t level, int64_t step) const;
  EpochFigures evaluate_epoch();
  Scores evaluate_model(const std::string& label, data::Loader& loader, int64_t images);
  void collect_scores();
  // Those of the last step, apart from the scores.
  TrainingFigures figures_with(const Scores& scores) const;
  double seconds_left() const;

  // Leaving the loop and coming back to it: trainer_resume.cc.
  void between_steps();
  void save_checkpoint();
  void resume(const Checkpoint& checkpoint);
  void branch();
  void restore_rewind_point(const Checkpoint& checkpoint);
  void retrace_to_rewind_point();
  NamedTensors lasting_tensors() const;
  NamedTensors rewind_tensors() const;
  void require_finite_state() const;
  [[noreturn]] void fail_as_not_finite(const std::string& what) const;
  int64_t level_steps() const { return options_.level_epochs() * schedule_.steps_per_epoch; }
  double seconds() const { return earlier_seconds_ + watch_.seconds(); }

  const Rank& rank_;
  const Options& options_;
  const Task& task_;
  const nn::Schedule schedule_;
  RunState state_;
  double earlier_seconds_ = 0;  // Before the checkpoint that this process resumed.
  Stopwatch watch_;
  RunLog log_;
  StepWatch step_watch_{rank_};
  Checkpointer checkpointer_;
  Learner learner_;
  Pruner pruner_;
  FiniteCheck finite_check_;
  std::optional<RewindPoint> rewind_point_;
  // Last, so that their threads stop first.
  data::Loader train_loader_;
  data::Loader test_loader_;
  std::unique_ptr<data::Loader> validation_loader_;
};

}  // namespace coppice::app
