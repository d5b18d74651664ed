#pragma once

#include <cstdint>
#include <memory>

#include "apps/trainer/learner.h"
#include "apps/trainer/run_state.h"
#include "apps/trainer/task.h"
#include "nn/prune/prune.h"

namespace coppice::app {

// Throws the InputError that a rank would, for a criterion, a layer or a run that is not there, or
// for an amount that leaves no model.
void check_pruning(const Options& options, const Task& task, const Extensions& extensions);

// Changes the masks as the options say. Each call is a collective.
class Pruner {
 public:
  Pruner(const Rank& rank, const Task& task, const Extensions& extensions, Learner& learner,
         int64_t level_steps);

  // All of a level's pruning at once. It may throw Stop between two rounds.
  void prune_for(int64_t level);
  // Makes a gradual pruning, if one is due before this step. Returns whether it was the last.
  bool prune_before(const Position& position);
  // Throws InputError if the masks have cut the output off from the input.
  void require_connection(int64_t level) const;
  // Lets every weight back in.
  void lift_masks() const;
  // Those of --weights and --masks. It leaves the weights to be rewound or drawn again.
  void restore_first_masks() const;

 private:
  nn::Amount amount_for(int64_t level) const;
  std::string masks_of_followed_run(int64_t level) const;
  void prune(const Position& position, const nn::Amount& amount, nn::PruneOptions method);
  void compute_gradients(RandomKey key);

  const Rank& rank_;
  const Options& options_;
  const Task& task_;
  const Extensions& extensions_;
  Learner& learner_;
  int64_t level_steps_;
};

}  // namespace coppice::app
