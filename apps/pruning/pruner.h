#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>

#include "apps/api/extensions.h"
#include "apps/cli/options.h"
#include "apps/pruning/calibration.h"
#include "apps/pruning/channel_plan.h"
#include "apps/run/rank.h"
#include "apps/run/run_state.h"
#include "apps/train/learner.h"
#include "apps/train/workload.h"
#include "nn/prune/prune.h"

namespace coppice::app {

nn::PruneOptions method_of(const PruningOptions& options);
// Throws InputError if --criterion names none of that kind.
std::unique_ptr<nn::Criterion> make_criterion(const PruningOptions& options,
                                              const Extensions& extensions, bool is_for_channels);

// Chooses the masks or the channels, by the criterion or from the run that this one follows. Each
// call is a collective.
class Pruner {
 public:
  Pruner(const Rank& rank, const Workload& task, const Extensions& extensions, Learner& learner)
      : rank_(rank),
        options_(rank.options),
        task_(task),
        extensions_(extensions),
        learner_(learner) {}

  // All of a level's pruning at once. It may throw Stop between two rounds.
  void prune_for(int64_t level, const nn::Amount& amount);
  // In one round, in the middle of a level.
  void prune_to(double sparsity, const Position& position);
  // Throws InputError if the masks have cut the output off from the input.
  void require_connection(int64_t level) const;
  // Lets every weight back in.
  void lift_masks() const;
  // Those of --weights and --masks. It leaves the weights to be rewound or drawn again.
  void restore_first_masks() const;

 private:
  std::string masks_of_followed_run(int64_t level) const;
  void follow(int64_t level);
  void cut_to(const nn::KeptChannels& channels);
  void prune_at_once(int64_t level, const nn::Amount& amount);
  nn::ChannelScores score_channels(int64_t level);
  void score(const Position& position, const std::function<void(const nn::Scoring&)>& use);
  void prune(const Position& position, const nn::Amount& amount, nn::PruneOptions method);
  void compute_gradients(RandomKey key);

  const Rank& rank_;
  const Options& options_;
  const Workload& task_;
  const Extensions& extensions_;
  Learner& learner_;
  std::optional<ChannelPlan> plan_;      // Made when it is first needed.
  std::optional<SparseGpt> sparse_gpt_;  // Lasts for as long as levels prune the same weights.
};

}  // namespace coppice::app
