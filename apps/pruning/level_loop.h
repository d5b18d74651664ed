#pragma once

#include <optional>
#include <string>

#include "apps/api/extensions.h"
#include "apps/cli/console.h"
#include "apps/cli/options.h"
#include "apps/monitor/finite_check.h"
#include "apps/monitor/run_log.h"
#include "apps/pruning/level_writer.h"
#include "apps/pruning/pruner.h"
#include "apps/pruning/regrower.h"
#include "apps/pruning/schedule.h"
#include "apps/run/checkpoint_format.h"
#include "apps/run/checkpoints.h"
#include "apps/run/rank.h"
#include "apps/run/run_state.h"
#include "apps/train/learner.h"
#include "apps/train/trainer.h"
#include "apps/train/workload.h"

namespace coppice::app {

// Iterative pruning, as one rank does it: train, prune, rewind, repeat. With no levels after the
// dense one, it is plain training. The options are resolved, and their run folder is claimed.
class LevelLoop {
 public:
  // `recipe` goes into the checkpoints.
  LevelLoop(const Rank& rank, const Workload& task, const Extensions& extensions,
            std::string recipe);

  // Goes on from the folder's checkpoint, if it has one. Returns 0 when the run is done, or else
  // the signal that stopped it.
  int run();
  const nn::Module& model() const { return learner_.model(); }

 private:
  void train_levels();
  void begin_next_level();
  void cut_for(int64_t level);
  void train_level();
  void prune_without_training();
  void score_without_training();
  void save_level(const EpochFigures& figures);
  void before_step();
  void after_step();
  void log_pruning();
  void save_rewind_point() const;
  void rewind() const;

  void save_checkpoint();
  void keep_spare();
  void save_spare();
  void resume(const Checkpoint& checkpoint);
  void branch();
  void restore_rewind_point(const Checkpoint& checkpoint);
  NamedTensors checkpoint_tensors() const;
  void require_finite_state() const;

  double seconds() const { return earlier_seconds_ + watch_.seconds(); }

  const Rank& rank_;
  const Options& options_;
  const Workload& task_;
  RunState state_;
  double earlier_seconds_ = 0;  // Before the checkpoint that this process resumed.
  Stopwatch watch_;
  RunLog log_;
  Checkpointer checkpointer_;
  Learner learner_;
  Pruner pruner_;
  LevelWriter writer_;
  FiniteCheck finite_check_;
  // The learner's state at one step of level 0, under "rewind/". Empty if nothing is rewound.
  // It keeps the first level's channels, since a branch may go on from any level.
  NamedTensors rewind_point_;
  LazyTensors whole_rewind_point_;  // The same memory, gathered from FSDP's slices.
  Trainer trainer_;                 // Its loaders' threads must stop before the rest goes.
  const PruningSchedule schedule_;
  Regrower regrower_{rank_, learner_, state_, schedule_.level_steps()};
  // In an elastic job, the leader keeps a checkpoint in memory after each step, to save if a node
  // is lost. The live tensors would not do, since the loss may come halfway through a step.
  const bool keeps_spare_;
  std::optional<RunState> spare_state_;  // None if the folder has one as new.
  NamedTensors spare_tensors_;
};

}  // namespace coppice::app
