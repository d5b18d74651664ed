#include "apps/trainer/learner.h"

#include "apps/trainer/sharding.h"
#include "autograd/modes.h"
#include "autograd/ops/ops.h"
#include "autograd/random_state.h"
#include "dist/postmortem/notes.h"
#include "nn/prune/masks.h"

namespace coppice::app {
namespace {

// A version only rises, so the sum changes whenever any mask does.
int64_t sum_of_mask_versions(const std::vector<nn::Parameter>& weights) {
  int64_t sum = 0;
  for (const nn::Parameter& weight : weights) sum += weight.mask().version();
  return sum;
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

Learner::Learner(const Rank& rank, std::unique_ptr<nn::Module> model, const nn::ModelSpec& spec)
    : rank_(rank),
      spec_(spec),
      model_(std::move(model)),
      parallel_(make_parallelism(rank, *model_, spec.classes)),
      weights_(nn::prunable_parameters(*model_)),
      rule_(rank.options, *model_),
      metrics_(rank.runtime) {
  // All that lasts is made here: a capture must see the masks, and the ledger must not grow.
  nn::attach_masks(*model_);
  rank.runtime.state<RandomState>().position(rank.runtime);
  if (rank.options.capture) start_captures();
}

void Learner::start_captures() {
  const Options& options = rank_.options;
  const int64_t rows = data::Sampler(options.batch_size, batching_of(rank_)).own_places(0).size();
  const bool mixes = options.mixup_alpha > 0 || options.cutmix_alpha > 0;
  earlier_replays_ = replays();
  captures_.emplace(rank_.runtime, Shape{rows, spec_.channels, spec_.height, spec_.width},
                    mixes ? std::optional(spec_.classes) : std::nullopt);
  captured_masks_ = sum_of_mask_versions(weights_);
}

// A capture holds what was prepared for its masks, such as the list of gradients that travel.
void Learner::drop_stale_captures() {
  if (captures_ && captured_masks_ != sum_of_mask_versions(weights_)) start_captures();
}

void Learner::forget_masks() {
  if (captures_) start_captures();
  parallel_->forget_masks();
}

void Learner::step(const Shard& own, double learning_rate, RandomKey key, int64_t first_place) {
  // These two change at every step, so they are set in tensors, outside what may be captured.
  rule_.set_learning_rate(learning_rate);
  rank_.runtime.state<RandomState>().seek(rank_.runtime, key, first_place);
  ++steps_;
  drop_stale_captures();
  trace_.begin_step();
  const auto train_on = [&](const Shard& batch) { run_step(batch, metrics_, /*updates=*/true); };
  captures_ ? captures_->run(own, train_on) : train_on(own);
  trace_.end_step();
}

void Learner::compute_gradients(const Shard& own, RandomKey key, int64_t first_place) {
  NamedTensors statistics = model_->buffers();
  for (auto& [name, buffer] : statistics) buffer = buffer.clone();
  rank_.runtime.state<RandomState>().seek(rank_.runtime, key, first_place);
  Metrics unreported(rank_.runtime);
  const DenseGradients dense(weights_);
  run_step(own, unreported, /*updates=*/false);
  for (const auto& [name, buffer] : model_->buffers()) buffer.copy_from(statistics.at(name));
}

// The training step. A rank usually has one shard of the batch.
void Learner::run_step(const Shard& own, Metrics& metrics, bool updates) {
  rule_.zero_grad();
  Range rows;
  for (int64_t shard = parallel_->own_shards().begin; shard < parallel_->own_shards().end;
       ++shard) {
    parallel_->begin_shard(shard);
    skip_random_numbers(rows.size());
    rows = {rows.end,
            rows.end + Range{0, own.global_size}.part(shard, parallel_->shard_count()).size()};
    const double share = static_cast<double>(rows.size()) / static_cast<double>(own.global_size);
    dist::note_phase(rank_.runtime, dist::Phase::kForward);
    const Variable loss =
        loss_of({rows_of_shard(own.images, rows), rows_of_shard(own.labels, rows), own.global_size},
                metrics);
    dist::note_phase(rank_.runtime, dist::Phase::kBackward);
    parallel_->backward_shard(shard, {loss, share});
  }
  if (!updates) return;
  dist::note_phase(rank_.runtime, dist::Phase::kUpdate);
  rule_.step();
}

// Past the rows of the shard before, so that each draws what it would on a rank of its own.
void Learner::skip_random_numbers(int64_t rows) const {
  RandomState& random = rank_.runtime.state<RandomState>();
  random.restart_draws();
  if (rows == 0) return;
  const Tensor passed = Tensor::full(rank_.runtime, {}, static_cast<double>(rows), {DType::kInt64});
  random.position(rank_.runtime).select(0, 1).add_in_place(passed);
}

Variable Learner::loss_of(const Shard& shard, Metrics& metrics) {
  // An empty shard still joins in the sums, but may skip the model. A capture may not, since it
  // cannot ask the other ranks which parameters they used.
  if (shard.labels.size(0) == 0 && !parallel_->needs_every_forward() && !captures_) return {};
  const Autocast autocast(rank_.runtime, rank_.precision());
  const Variable logits = (*model_)(shard.images);
  const Variable losses =
      cross_entropy(logits, shard.labels, Reduction::kNone, rank_.options.label_smoothing);
  metrics.add(logits, shard.labels, losses);
  return mean(losses);
}

NamedTensors Learner::state() const {
  NamedTensors state = model_->state_dict();
  state.merge(rule_.state());
  return state;
}

}  // namespace coppice::app
