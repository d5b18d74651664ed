#include "apps/trainer/learner.h"

#include "apps/trainer/full_sharding.h"
#include "apps/trainer/sharding.h"
#include "autograd/modes.h"
#include "autograd/ops/ops.h"
#include "autograd/random_state.h"
#include "dist/postmortem/notes.h"
#include "dist/sync_batch_norm.h"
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
      fsdp_(shard_model(rank, *model_, spec.classes)),
      weights_(nn::prunable_parameters(*model_)),
      rule_(rank.options, *model_),
      tally_(rank.runtime) {
  if (!fsdp_) {
    dist::DataParallelOptions options = data_parallel_options(rank.options);
    options.live_only = true;
    ddp_.emplace(*model_, rank.group, options);
  }
  // Shares follow from the batch's size, and the ranks prune together.
  fsdp_ ? fsdp_->skip_step_checks() : ddp_->skip_step_checks();
  if (rank.options.sync_bn) dist::convert_to_sync_batch_norm(*model_, rank.group);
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
  if (ddp_) ddp_->forget_masks();
}

void Learner::step(const Shard& own, double learning_rate, RandomKey key, int64_t first_place) {
  // These two change at every step, so they are set in tensors, outside what may be captured.
  rule_.set_learning_rate(learning_rate);
  rank_.runtime.state<RandomState>().seek(rank_.runtime, key, first_place);
  ++steps_;
  drop_stale_captures();
  trace_.begin_step();
  captures_ ? captures_->run(own, [&](const Shard& fixed) { compute(fixed); }) : compute(own);
  trace_.end_step();
}

void Learner::compute_gradients(const Shard& own, RandomKey key, int64_t first_place) {
  NamedTensors statistics = model_->buffers();
  for (auto& [name, buffer] : statistics) buffer = buffer.clone();
  rank_.runtime.state<RandomState>().seek(rank_.runtime, key, first_place);
  Tally unreported(rank_.runtime);
  const DenseGradients dense(weights_);
  pass_backward(own, unreported);
  for (const auto& [name, buffer] : model_->buffers()) buffer.copy_from(statistics.at(name));
}

void Learner::compute(const Shard& own) {
  pass_backward(own, tally_);
  dist::note_phase(rank_.runtime, dist::Phase::kUpdate);
  rule_.step();
}

void Learner::pass_backward(const Shard& own, Tally& tally) {
  rule_.zero_grad();
  Range rows;
  const int64_t shard_count = fsdp_ ? fsdp_->shard_count() : ddp_->shard_count();
  const auto forward = [&](int64_t shard) {
    // Each shard draws the random numbers that it would on a rank of its own.
    RandomState& random = rank_.runtime.state<RandomState>();
    random.restart_draws();
    if (rows.size() > 0) {
      const Tensor passed =
          Tensor::full(rank_.runtime, {}, static_cast<double>(rows.size()), {DType::kInt64});
      random.position(rank_.runtime).select(0, 1).add_in_place(passed);
    }
    const int64_t samples = Range{0, own.global_size}.part(shard, shard_count).size();
    rows = {rows.end, rows.end + samples};
    dist::note_phase(rank_.runtime, dist::Phase::kForward);
    const Variable loss = loss_of(
        {rows_of_shard(own.images, rows), rows_of_shard(own.labels, rows), own.global_size}, tally);
    dist::note_phase(rank_.runtime, dist::Phase::kBackward);
    return dist::ShardLoss{loss,
                           static_cast<double>(samples) / static_cast<double>(own.global_size)};
  };
  fsdp_ ? fsdp_->backward_shards(forward) : ddp_->backward_shards(forward);
}

Variable Learner::loss_of(const Shard& shard, Tally& tally) {
  // An empty shard still joins in the sums. It skips the model, unless FSDP or norms need it for
  // their collectives, or it is captured: a capture cannot ask the other ranks which parameters
  // they used.
  if (shard.labels.size(0) == 0 && !fsdp_ && !captures_ && !rank_.options.sync_bn) return {};
  const Autocast autocast(rank_.runtime, rank_.precision());
  const Variable logits = (*model_)(shard.images);
  const Variable losses =
      cross_entropy(logits, shard.labels, Reduction::kNone, rank_.options.label_smoothing);
  tally.add(logits, shard.labels, losses);
  return mean(losses);
}

NamedTensors Learner::lasting_state() const {
  if (!ddp_) return {};
  return {{"bucket_order", ddp_->bucket_order()}};
}

NamedTensors Learner::state() const {
  NamedTensors state = model_->state_dict();
  state.merge(rule_.state());
  return state;
}

}  // namespace coppice::app
