#include "apps/train/learner.h"

#include <utility>

#include "apps/train/freezing.h"
#include "apps/train/loaders.h"
#include "apps/train/sharding.h"
#include "autograd/generator.h"
#include "autograd/modes.h"
#include "autograd/ops/ops.h"
#include "dist/diagnostics/flight_recorder.h"
#include "dist/fsdp/whole_tensors.h"
#include "nn/prune/masks.h"
#include "nn/prune/prune.h"

namespace coppice::app {
namespace {

// A version only rises, so the sum changes whenever any mask does.
int64_t sum_of_mask_versions(const std::vector<nn::Parameter>& weights) {
  int64_t sum = 0;
  for (const nn::Parameter& weight : weights) sum += weight.mask().version();
  return sum;
}

double share_of(const data::Batch& batch, const Range& rows) {
  return static_cast<double>(rows.size()) / static_cast<double>(batch.global_size);
}

NamedTensors copies_of(NamedTensors tensors) {
  for (auto& [name, tensor] : tensors) tensor = tensor.clone();
  return tensors;
}

// While it lives, backward computes the gradients of pruned weights too.
class DenseGradients {
 public:
  explicit DenseGradients(const std::vector<nn::Parameter>& weights) : weights_(weights) {
    for (const nn::Parameter& weight : weights_) weight.set_dense_grad(true);
  }
  DenseGradients(const DenseGradients&) = delete;
  DenseGradients& operator=(const DenseGradients&) = delete;
  ~DenseGradients() {
    for (const nn::Parameter& weight : weights_) weight.set_dense_grad(false);
  }

 private:
  const std::vector<nn::Parameter>& weights_;
};

}  // namespace

Learner::Learner(const Rank& rank, std::unique_ptr<nn::Module> model, const Workload& task)
    : rank_(rank),
      task_(task),
      channels_(task.first_channels),
      metrics_(rank.runtime, task),
      means_(rank, task, batching_of(rank).shards > 1 ? task.training_means : std::nullopt),
      captures_(rank.runtime) {
  adopt(std::move(model));
  if (rank.options.distills()) teacher_.emplace(rank, task);
  reserve_followed_masks(*model_, rank.options);
  if (!rank.options.uses_fsdp()) return;
  load_starting_point(*model_, rank.options, task.head());  // Only now has it memory for them.
  rule_->reset();
}

// All that lasts is made here: a capture must see the masks, and the ledger must not grow.
void Learner::adopt(std::unique_ptr<nn::Module> model) {
  model_ = std::move(model);
  frozen_ = frozen_parameters(rank_.options, *model_);
  for (const nn::Parameter& parameter : frozen_) parameter.set_requires_grad(false);
  exchange_.emplace(rank_, *model_);
  attach_parallelism();
  weights_ = nn::prunable_parameters(*model_);
  if (rank_.options.parallel == Parallel::kZero1) {
    owners_ = zero_.emplace(*model_, rank_.group, owners_).owners();
  }
  rule_ = std::make_unique<UpdateRule>(rank_.options, *model_,
                                       zero_ ? &zero_->own_parameters() : nullptr);
  nn::attach_masks(*model_);
  rank_.runtime.state<RandomState>().position(rank_.runtime);
}

void Learner::attach_parallelism() {
  parallel_ = make_parallelism(rank_, *model_, exchange_->compressor());
  exchange_->attach(*parallel_);
}

// The training step. A shard is a micro-batch, and a rank usually has one.
//
// By default `parallel_` is DDP, whose part of backward_shard() is in dist/ddp/data_parallel.cc,
// and the optimiser is nn::Sgd, in nn/optim/optimizer.cc. Nothing is clipped unless a flag asks.
void Learner::run_step(const data::Batch& batch, Metrics& metrics, bool updates) {
  rule_->optimizer().zero_grad();
  if (zero_) zero_->zero_others_grad();
  hold_frozen_norms(rank_.options, *model_);
  const Tensor weight_shares = shares_of_loss_weight(batch);
  means_.restart();
  count_later_shards(batch);
  const int64_t first_shard = parallel_->own_shards().begin;
  int64_t shard = first_shard;
  int64_t rows_before = 0;
  for (const Range& rows : batch.shards) {
    parallel_->begin_shard(shard);
    skip_random_numbers(std::exchange(rows_before, rows.size()));
    const double share = share_of(batch, rows);
    // Backward scales by the share of the samples, which for a weighted mean is the wrong one.
    const Variable factor = weight_shares.is_defined() && share > 0
                                ? Variable(weight_shares.select(0, shard)) / share
                                : Variable();
    const Variable loss = forward(batch, shard - first_shard, factor, metrics);
    means_.finish_counting();
    dist::note_phase(rank_.runtime, dist::Phase::kBackward);
    parallel_->backward_shard(shard++, {loss, share});
  }
  if (!updates) return;
  dist::note_phase(rank_.runtime, dist::Phase::kUpdate);
  rule_->clip_gradients();
  zero_ ? zero_->step(rule_->optimizer()) : rule_->optimizer().step();
}

// A collective. Each shard's share of the batch's Task::loss_weight, if the task has one.
Tensor Learner::shares_of_loss_weight(const data::Batch& batch) const {
  if (!task_.loss_weight) return {};
  // A place for each shard, so that the ranks add only zeros, and their number changes no bit.
  const Tensor weights =
      Tensor::zeros(rank_.runtime, {parallel_->shard_count()}, {DType::kFloat64});
  int64_t shard = parallel_->own_shards().begin;
  for (const Range& rows : batch.shards) {
    const Tensor place = weights.select(0, shard++);
    if (rows.size() > 0) place.copy_from(loss_weight_of(task_, rows_of(batch, rows)).value());
  }
  rank_.group.all_reduce(weights);
  const Variable total = sum(weights);
  return where(equal(total, 0), 0, weights / total).value();
}

// The first shard's loss needs the divisors of those after it, which only their forward passes
// tell. These draw the numbers that the real ones will, and change nothing.
void Learner::count_later_shards(const data::Batch& batch) {
  if (!means_.has_means() || batch.shards.size() < 2) return;
  dist::note_phase(rank_.runtime, dist::Phase::kForward);
  const NoGrad no_grad(rank_.runtime);
  const Autocast autocast(rank_.runtime, rank_.precision());
  const Tensor position = rank_.runtime.state<RandomState>().position(rank_.runtime);
  const Tensor start = position.clone();
  const NamedTensors statistics = copies_of(model_->buffers());
  for (int64_t shard = 1; shard < std::ssize(batch.shards); ++shard) {
    skip_random_numbers(batch.shards[shard - 1].size());
    if (batch.shards[shard].size() == 0 && !parallel_->needs_every_forward()) continue;
    means_.count(*model_, rows_of(batch, batch.shards[shard]), shard);
    for (const auto& [name, buffer] : model_->buffers()) buffer.copy_from(statistics.at(name));
  }
  position.copy_from(start);
}

// Returns the mean loss of the shard. `factor`, if there is one, scales the task's part of it.
Variable Learner::forward(const data::Batch& batch, int64_t own_shard, const Variable& factor,
                          Metrics& metrics) {
  const Range& rows = batch.shards[own_shard];
  dist::note_phase(rank_.runtime, dist::Phase::kForward);
  // An empty shard still joins in the sums, but may skip the model. A capture may not, since it
  // cannot ask the other ranks which parameters they used.
  if (rows.size() == 0 && !parallel_->needs_every_forward() && !rank_.options.capture) return {};
  const NamedTensors samples = rows_of(batch, rows);
  const Autocast autocast(rank_.runtime, rank_.precision());
  // The teacher goes first, so that its activations are gone before the student's pile up.
  const bool is_taught = teacher_ && teacher_->has_weights();
  const Variable teacher_logits = is_taught ? teacher_->logits_for(samples) : Variable();
  rank_.runtime.state<RandomState>().restart_draws();
  // The task's step. For images, cross_entropy(model(images), labels): see tasks/classification.cc.
  StepOutput output = means_.divide(*model_, samples, own_shard, share_of(batch, rows));
  if (factor.is_defined()) output.loss = reweighted(task_, output.loss, factor);
  metrics.add(output, rows.size());
  const Variable loss = mean(at_least_fp32(output.loss));
  return is_taught ? teacher_->blend(loss, output.logits, teacher_logits) : loss;
}

// Moves the random numbers past the previous shard's rows, so that dropout is the same on any
// number of ranks.
void Learner::skip_random_numbers(int64_t rows) const {
  RandomState& random = rank_.runtime.state<RandomState>();
  random.restart_draws();
  if (rows == 0) return;
  const Tensor passed = Tensor::full(rank_.runtime, {}, static_cast<double>(rows), {DType::kInt64});
  random.position(rank_.runtime).select(0, 1).add_in_place(passed);
}

void Learner::step(const data::Batch& batch, double learning_rate, RandomKey key, bool is_exact) {
  // These two change at every step, so they are set in tensors, outside what may be captured.
  rule_->optimizer().set_learning_rate(learning_rate);
  rank_.runtime.state<RandomState>().seek(rank_.runtime, key, batch.first_place);
  ++steps_;
  // A capture holds what was prepared for its masks, such as the list of gradients that travel.
  const int64_t masks = sum_of_mask_versions(weights_);
  if (std::exchange(captured_masks_, masks) != masks) captures_.clear();
  if (exchange_->set_exact(is_exact)) captures_.clear();
  trace_.begin_step();
  exchange_->begin_step();
  const auto train_on = [&](const data::Batch& inputs) {
    run_step(inputs, metrics_, /*updates=*/true);
  };
  rank_.options.capture ? captures_.run(batch, train_on) : train_on(batch);
  exchange_->end_step();
  trace_.end_step();
  means_.check();
}

Scores Learner::compute_gradients(const data::Batch& batch, RandomKey key) {
  if (exchange_->set_exact(true)) captures_.clear();
  const NamedTensors statistics = copies_of(model_->buffers());
  rank_.runtime.state<RandomState>().seek(rank_.runtime, key, batch.first_place);
  Metrics metrics(rank_.runtime, task_);
  const DenseGradients dense(weights_);
  for (const nn::Parameter& parameter : frozen_) parameter.zero_grad();  // No optimiser has them.
  run_step(batch, metrics, /*updates=*/false);
  means_.check();
  for (const auto& [name, buffer] : model_->buffers()) buffer.copy_from(statistics.at(name));
  return metrics.collect(rank_.group);
}

void Learner::cut_to(const nn::KeptChannels& channels) {
  if (channels == channels_) return;
  // These hold the old tensors alone, so the rest of the old model is freed first.
  const auto cut = [&](const NamedTensors& tensors) {
    return nn::with_channels(dist::whole_tensors(tensors, *model_, rank_.group), channels_,
                             channels);
  };
  LazyTensors weights = cut(model_->state_dict());
  LazyTensors masks = cut(nn::masks_of(*model_));
  captures_.clear();
  rule_.reset();
  weights_.clear();
  frozen_.clear();
  zero_.reset();
  parallel_.reset();
  exchange_.reset();
  model_.reset();
  adopt(make_blank_model(rank_.runtime, rank_.options, task_, channels));
  nn::load_weights(*model_, std::exchange(weights, {}), "the cut");
  nn::load_masks(*model_, std::exchange(masks, {}), "the cut");
  rule_->reset();
  channels_ = channels;
  rank_.runtime.empty_cache();
}

void Learner::forget_masks() {
  captures_.clear();
  parallel_->forget_masks();
}

void Learner::redraw(uint64_t seed) {
  const Options& options = rank_.options;
  // The last level's masks have been lifted, and only --weights bring back what those had zeroed.
  if (!frozen_.empty() && options.when != When::kEnd && options.weights.empty())
    model_->initialize(rank_.runtime, options.seed);
  NamedTensors kept = frozen_state(options, *model_);
  for (auto& [name, tensor] : kept) tensor = tensor.clone(Purpose::kSnapshots);
  model_->initialize(rank_.runtime, seed);
  for (const auto& [name, tensor] : frozen_state(options, *model_)) tensor.copy_from(kept.at(name));
}

void Learner::set_frozen_gradients(bool are_wanted) {
  if (frozen_.empty() || frozen_.front().requires_grad() == are_wanted) return;
  captures_.clear();
  for (const nn::Parameter& parameter : frozen_) parameter.set_requires_grad(are_wanted);
  if (rank_.options.uses_fsdp()) return;
  parallel_.reset();  // DDP's buckets hold only what had a gradient when they were made.
  attach_parallelism();
}

void Learner::learn_from_level_0() {
  if (!teacher_ || teacher_->has_weights()) return;
  captures_.clear();
  teacher_->load_level_0();
}

NamedTensors Learner::state() const {
  NamedTensors state = model_->state_dict();
  state.merge(rule_->state());
  return state;
}

NamedTensors Learner::resume_state() const {
  NamedTensors state = parallel_->resume_state();
  // Those differ by rank, and the Exchange stores them.
  std::erase_if(state, [](const auto& entry) { return entry.first.starts_with("compressor/"); });
  return state;
}

LazyTensors Learner::with_state_of_all_ranks(LazyTensors tensors) const {
  if (zero_) tensors = dist::union_over_ranks(tensors, rank_.group);
  tensors.merge(exchange_->stored_state(state()));
  return tensors;
}

void Learner::restore(const Checkpoint& checkpoint, const NamedTensors& tensors) const {
  if (!zero_) return checkpoint.restore(tensors);
  // The ranks read a checkpoint together, so each reads the others' moments too.
  for (const auto& [name, any] : dist::union_over_ranks(lazily(tensors), rank_.group)) {
    const auto own = tensors.find(name);
    checkpoint.restore(
        {{name, own != tensors.end() ? own->second
                                     : Tensor::empty(rank_.runtime, any.shape, {any.dtype})}});
  }
}

}  // namespace coppice::app
