#pragma once

#include <optional>
#include <string>

#include "apps/cli/options.h"
#include "apps/run/run_state.h"
#include "nn/prune/prune.h"

namespace coppice::app {

// The pruning policy: when a run prunes, by how much, and how each level starts. It is arithmetic
// on the options alone, and the level loop carries it out.
class PruningSchedule {
 public:
  // What a level's weights and optimiser state start from.
  enum class Restart {
    kRewind,  // The rewind point of level 0.
    kKeep,    // The last level's weights, with a fresh optimiser.
    kRedraw,  // New random weights.
  };
  // One of the prunings that --when gradual makes within a level.
  struct GradualCut {
    double sparsity;
    bool is_last;
  };

  PruningSchedule(const Options& options, int64_t level_steps)
      : options_(options), level_steps_(level_steps) {}

  // If not, every level prunes the same weights: those of level 0, or of the branch's level.
  bool trains() const { return options_.epochs > 0; }
  // A level prunes the trained weights of the one before, or else starts from the run's first
  // masks.
  bool prunes_trained_weights() const { return options_.when == When::kEnd; }
  bool prunes_first_weights(int64_t level) const {
    return options_.when == When::kInit && is_pruned(level);
  }
  bool prunes_while_training(int64_t level) const {
    return options_.when == When::kGradual && is_pruned(level);
  }
  // The one that is due before this step, if any.
  std::optional<GradualCut> cut_before(const Position& at) const;
  // Unless the level follows another run.
  nn::Amount amount(int64_t level) const;
  // For channels: the most that the level keeps of the dense FLOPs, if it starts from
  // `present`.
  double flops(int64_t level, double present) const;
  // What share of its weights the last level keeps at most.
  double last_density() const;

  Restart restart() const;
  bool saves_rewind_point_before(const Position& at) const;
  // Where in the learning rate's schedule a level after the first begins.
  int64_t first_step() const { return options_.rewinds_rate() ? *options_.rewind_step : 0; }
  // The constant rate of a level that has no schedule. `peak` is --lr.
  std::optional<double> constant_rate(int64_t level, double peak) const;
  int64_t level_steps() const { return level_steps_; }
  int64_t steps_left(const Position& at) const;
  // ", rewound to step 7"
  std::string restart_text(int64_t step) const;

 private:
  bool is_pruned(int64_t level) const { return level > 0 || options_.sparsity > 0; }
  // The share that --rate takes of what the level starts from.
  double rate(int64_t level) const;

  const Options& options_;
  int64_t level_steps_;
};

}  // namespace coppice::app
