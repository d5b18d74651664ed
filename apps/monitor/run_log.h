#pragma once

#include <string>
#include <vector>

#include "apps/monitor/figures.h"
#include "apps/monitor/tensorboard.h"
#include "apps/run/rank.h"
#include "apps/run/run_folder.h"
#include "apps/run/run_state.h"
#include "nn/prune/masks.h"

namespace coppice::app {

// Tells the console and the run folder what a run has done. Only the leader's writes anything.
class RunLog {
 public:
  // `unit` is what the samples are called.
  RunLog(const Rank& rank, std::vector<Metric> metrics, std::string_view unit)
      : rank_(rank), metrics_(std::move(metrics)), unit_(unit) {}

  // "level 2 epoch 1/3"
  std::string label(const Position& position) const;

  void step(const RunState& state, const TrainingFigures& figures);
  void epoch(const RunState& state, const EpochFigures& figures);
  // For a level with no epochs.
  void scored(const Position& position, const Scores& scores) const;
  // `restart` says how the level goes on: ", rewound to step 7".
  void pruned(const RunState& state, const nn::Density& density, const std::string& restart);
  // The same, for a level that has lost channels.
  void cut(const RunState& state, const LevelResult& size, const std::string& restart);
  // Logs the state's figures of regrowth, if it has any, and clears them.
  void regrown(RunState& state) const;
  void list_levels(const std::vector<LevelResult>& levels) const;
  void ledger(int64_t level, const Balance& baseline, const Balance& now) const;
  // `steps` and `replays` are this process's.
  void summary(const RunState& state, int64_t steps, int64_t replays) const;

  // Makes the metrics durable, and notes their lengths for a checkpoint.
  void sync(RunState& state);
  void stopped(const Position& position, int signal) const;
  void resuming(const std::string& checkpoint, const RunState& state) const;
  // Takes the folder's tables back to what they were in `state`.
  void resume(const RunState& state);

 private:
  // The leader's, wherever the run folder now is.
  RunFolder folder() const { return RunFolder(rank_.run_folder()); }
  EventFiles& events();
  Metric headline() const { return metrics_.empty() ? Metric{.name = "eval loss"} : metrics_[0]; }
  void after_cut(const RunState& state);

  const Rank& rank_;
  std::vector<Metric> metrics_;
  std::string_view unit_;
  EventFiles events_{""};
};

}  // namespace coppice::app
