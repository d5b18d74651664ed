#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "apps/monitor/step_watch.h"
#include "apps/run/rank.h"
#include "apps/run/run_state.h"
#include "apps/train/exchange.h"
#include "apps/train/label_means.h"
#include "apps/train/metrics.h"
#include "apps/train/step_cache.h"
#include "apps/train/teacher.h"
#include "apps/train/update_rule.h"
#include "apps/train/workload.h"
#include "dist/methods/zero1.h"
#include "dist/parallelism/parallelism.h"
#include "tensor/types/random.h"

namespace coppice::app {

// One rank's copy or share of the model, and all that it takes to train it by one step.
class Learner {
 public:
  Learner(const Rank& rank, std::unique_ptr<nn::Module> model, const Workload& task);

  // `key` and the batch's first place decide the random numbers: see RandomState::seek().
  // A step that `is_exact` sums the gradients themselves, whatever the Exchange is.
  void step(const data::Batch& batch, double learning_rate, RandomKey key, bool is_exact = false);
  // The same without the update: only the parameters' gradients change. They are dense, and the
  // batch's scores are returned instead of being kept.
  Scores compute_gradients(const data::Batch& batch, RandomKey key);
  // A collective. Replaces the model by one with these channels, which keep their weights and
  // masks. The optimiser, the buckets and the captures are made afresh.
  void cut_to(const nn::KeptChannels& channels);
  // Keeps the weights, and starts the optimiser and the moving average afresh.
  void reset_optimizer() { rule_->reset(); }
  // Frees what steps have prepared for the present masks. All ranks call it together.
  void forget_masks();
  // Draws new weights, but for those of --freeze.
  void redraw(uint64_t seed);
  // A collective. While it is true, compute_gradients() reaches the parameters of --freeze too.
  // Turn it off before the next step.
  void set_frozen_gradients(bool are_wanted);
  // A collective, once level 0 is saved. Under --distill, that is the teacher from now on.
  void learn_from_level_0();

  // Collectives.
  Scores collect_scores() { return metrics_.collect(rank_.group); }
  void finish_trace() { trace_.finish(); }

  nn::Module& model() const { return *model_; }
  const UpdateRule& rule() const { return *rule_; }
  Exchange& exchange() { return *exchange_; }
  const nn::KeptChannels& channels() const { return channels_; }
  // Not copies, but the very tensors of the model and of the update rule: all that a step changes.
  // Between steps they are the same on every rank, whatever the number of ranks. Under FSDP, most
  // are slices instead. Under ZeRO-1 a rank has only its own moments, and under --local-steps the
  // ranks' values differ.
  NamedTensors state() const;
  // Those that a resumed run needs as well, before its first step. A rewind leaves them.
  NamedTensors resume_state() const;
  // Collectives. The first adds what other ranks hold to this rank's tensors for a checkpoint, and
  // the second is Checkpoint::restore() for ranks that may hold different ones.
  LazyTensors with_state_of_all_ranks(LazyTensors tensors) const;
  void restore(const Checkpoint& checkpoint, const NamedTensors& tensors) const;
  int64_t steps() const { return steps_; }
  int64_t replays() const { return captures_.replays(); }

 private:
  void adopt(std::unique_ptr<nn::Module> model);
  void attach_parallelism();
  void run_step(const data::Batch& batch, Metrics& metrics, bool updates);
  Tensor shares_of_loss_weight(const data::Batch& batch) const;
  void count_later_shards(const data::Batch& batch);
  Variable forward(const data::Batch& batch, int64_t own_shard, const Variable& factor,
                   Metrics& metrics);
  void skip_random_numbers(int64_t rows) const;

  const Rank& rank_;
  const Workload& task_;
  nn::KeptChannels channels_;
  int64_t steps_ = 0;
  int64_t captured_masks_ = 0;  // The sum of the masks' versions at the last step.
  StepTrace trace_{rank_};
  // Destroyed from the bottom up: captured steps first, and the model last.
  std::unique_ptr<nn::Module> model_;
  std::optional<Exchange> exchange_;
  std::unique_ptr<dist::Parallelism> parallel_;
  std::optional<dist::Zero1> zero_;
  dist::Zero1::Owners owners_;  // They outlast a cut, so that a rank's rewind point fits it.
  std::vector<nn::Parameter> weights_;  // Those with masks.
  std::vector<nn::Parameter> frozen_;   // By --freeze.
  std::unique_ptr<UpdateRule> rule_;
  std::optional<Teacher> teacher_;
  Metrics metrics_;
  LabelMeans means_;
  StepCache captures_;
};

}  // namespace coppice::app
