#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "apps/trainer/metrics.h"
#include "apps/trainer/rank.h"
#include "apps/trainer/step_cache.h"
#include "apps/trainer/step_trace.h"
#include "apps/trainer/update_rule.h"
#include "dist/parallelism/parallelism.h"
#include "nn/models/model_spec.h"
#include "tensor/random.h"

namespace coppice::app {

// One rank's copy or share of the model, and all that it takes to train it by one step.
class Learner {
 public:
  Learner(const Rank& rank, std::unique_ptr<nn::Module> model, const nn::ModelSpec& spec);

  // `own` has the rows of all this rank's shards.
  // `key` and `first_place` decide the random numbers: see RandomState::seek().
  void step(const Shard& own, double learning_rate, RandomKey key, int64_t first_place);

  // The same without the update: only the parameters' gradients change.
  void compute_gradients(const Shard& own, RandomKey key, int64_t first_place);
  // Keeps the weights, and starts the optimiser and the moving average afresh.
  void forget_history() { rule_.reset(); }
  // Frees what steps have prepared for the present masks. All ranks call it together.
  void forget_masks();

  // Collectives.
  Scores collect_scores() { return metrics_.collect(rank_.group); }
  void finish_trace() { trace_.finish(); }

  nn::Module& model() const { return *model_; }
  const UpdateRule& rule() const { return rule_; }
  // The live tensors of the model and of the update rule: all that a step changes.
  // Between steps they are the same on every rank, whatever the number of ranks. Under FSDP, most
  // are slices instead.
  NamedTensors state() const;
  // Live tensors that a resumed run needs as well, before its first step. A rewind leaves them.
  NamedTensors lasting_state() const { return parallel_->lasting_state(); }
  int64_t steps() const { return steps_; }
  int64_t replays() const { return earlier_replays_ + (captures_ ? captures_->replays() : 0); }

 private:
  void start_captures();
  void drop_stale_captures();
  void run_step(const Shard& own, Metrics& metrics, bool updates);
  void skip_random_numbers(int64_t rows) const;
  Variable loss_of(const Shard& shard, Metrics& metrics);

  const Rank& rank_;
  nn::ModelSpec spec_;
  int64_t steps_ = 0;
  int64_t earlier_replays_ = 0;  // Of captures that have been dropped.
  int64_t captured_masks_ = 0;   // The sum of the masks' versions when `captures_` began.
  StepTrace trace_{rank_};
  // Destroyed from the bottom up: captured steps first, and the model last.
  std::unique_ptr<nn::Module> model_;
  std::unique_ptr<dist::Parallelism> parallel_;
  std::vector<nn::Parameter> weights_;  // Those with masks.
  UpdateRule rule_;
  Metrics metrics_;
  std::optional<StepCache> captures_;
};

}  // namespace coppice::app
