#include "dist/data_parallel.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "dist/bucket_set.h"
#include "dist/buffer_mean.h"
#include "dist/replica.h"
#include "dist/shard_generators.h"
#include "dist/step_check.h"
#include "dist/sync_batch_norm.h"

namespace coppice::dist {

DataParallel::DataParallel(nn::Module& model, ProcessGroup& group, const Options& options)
    : model_(model), group_(group), norms_(batch_norms_of(model)) {
  replicate(model, group);
  options_ = agreed_options(options, model, group);
  shard_count_ = options.shards > 0 ? options.shards : options.accumulate * group.size();
  own_shards_ = Range{0, shard_count_}.part(group.rank(), group.size());
  buckets_ =
      std::make_unique<BucketSet>(model.parameters(), options_.bucket_bytes, options.shards, group);
  if (options.buffers != BufferSync::kNone && shard_count_ > 1 && !model.buffers().empty()) {
    const bool is_plain = options.shards == 0 && options.accumulate == 1;
    buffers_ = std::make_unique<BufferMean>(model, is_plain ? 0 : shard_count_, group);
  }
  if (group.size() == 1) {
    options_.hook = nullptr;
    options_.live_only = false;
  }
  generators_ = std::make_unique<ShardGenerators>(model, group, own_shards_.begin);
  check_ = std::make_shared<StepCheck>(
      "DataParallel", group, group.size() > 1 ? model.parameters() : std::vector<nn::Parameter>(),
      options_.live_only);
  for (int64_t i = 0; i < std::ssize(buckets_->parameters()); ++i) {
    hooks_.push_back(buckets_->parameters()[i].on_grad_ready([this, i] { on_gradient_ready(i); }));
  }
}

DataParallel::~DataParallel() {
  close_quietly([this] { close(); });
}

void DataParallel::backward(const Variable& loss, double share) {
  require_one_shard_each("backward");
  refuse_sync_norms_with_shards();
  run_guarded({{loss, share}, own_shards_.begin, true});
}

void DataParallel::backward_no_sync(const Variable& loss, double share) {
  require_one_shard_each("backward_no_sync");
  if (options_.shards > 0) {
    fail("DataParallel::backward_no_sync: with `shards`, accumulate by giving more of them");
  }
  run_guarded({{loss, share}, own_shards_.begin, false});
}

void DataParallel::backward_shards(const std::function<ShardLoss(int64_t shard)>& forward) {
  require_idle("backward_shards");
  refuse_sync_norms_with_shards();
  if (own_shards_.size() > 1) {
    unsummed_share_.reset();  // What is left of a step whose forward threw.
    if (check_) check_->reset();
    if (buffers_) buffers_->note_start();
  }
  for (int64_t shard = own_shards_.begin; shard < own_shards_.end; ++shard) {
    if (own_shards_.size() > 1) generators_->begin_shard(shard);
    const Pass pass{forward(shard), shard, shard + 1 == own_shards_.end};
    run_guarded(pass);
    if (pass.is_last || !buffers_) continue;
    buffers_->set_aside(shard, buffer_weight(shard, pass.input.share));
    unsummed_share_ = 0;
  }
}

void DataParallel::run_guarded(const Pass& pass) {
  const auto& [loss, share] = pass.input;
  if (!(share >= 0 && share <= 1)) {
    fail("DataParallel::backward: a share of the batch is from 0 to 1, not ", share);
  }
  if (loss.is_defined() && loss.shape().count() != 1) {
    fail("DataParallel::backward: the loss has shape ", loss.shape(), ". Pass its mean.");
  }
  if (has_joined_ && share > 0) fail("DataParallel::join: the empty step must pass a share of 0");
  largest_share_ = std::max(largest_share_.value_or(0), share);
  state_ = State::kInBackward;
  has_sent_ = false;
  try {
    run(pass);
    state_ = State::kIdle;
  } catch (...) {
    // Sums that really began have left this rank out of step with the others.
    state_ = has_sent_ && !group_->runtime().is_capturing() ? State::kFailed : State::kIdle;
    unsummed_share_.reset();
    if (check_) check_->reset();
    throw;
  }
  if (check_) check_->add(pass.input);
  if (!pass.is_last) return;
  generators_->next_step();
  // Last, when the sums have brought the ranks together anyway.
  if (check_) check_->finish_step(has_joined_);
}

void DataParallel::run(const Pass& pass) {
  ProcessGroup& group = *group_;
  // Gradients kept from an earlier step are already sums, so only one rank may bring them in.
  if (!unsummed_share_ && group.rank() != 0) {
    for (const nn::Parameter& parameter : buckets_->parameters()) parameter.zero_grad();
  }
  const double share = unsummed_share_.value_or(0) + pass.input.share;
  unsummed_share_ = pass.is_last ? std::nullopt : std::optional(share);
  if (group.runtime().is_capturing()) buckets_->keep_as_they_are();

  const bool sums = pass.is_last && shard_count_ > 1;
  const bool sets_aside = !pass.is_last && options_.shards > 0;
  // Every rank has one such pass in a step, before the step's first sum.
  const bool follows_masks =
      options_.live_only && (options_.shards > 0 ? pass.shard == own_shards_.begin : sums);
  if (follows_masks && buckets_->is_settled()) buckets_->follow_masks(group);
  const auto begin_sums = [&] {
    has_sent_ = group.size() > 1;
    started_ = 0;
    if (buffers_) buffers_->start(group, pass.shard, buffer_weight(pass.shard, share));
  };
  overlaps_ = sums && buckets_->is_settled() && !has_joined_ && !has_sync_norms();
  if (overlaps_) begin_sums();
  buckets_->begin_pass();
  propagate(pass.input);

  if (!buckets_->is_settled() && (sums || sets_aside)) {
    has_sent_ = true;
    buckets_->settle(group);
    if (follows_masks) buckets_->follow_masks(group);
  }
  if (sets_aside) {
    for (GradientBucket& bucket : buckets_->all()) {
      bucket.set_aside(pass.shard, pass.shard == own_shards_.begin);
    }
  }
  if (!sums) return;

  if (!overlaps_) begin_sums();
  // What has not come by now will not come.
  while (started_ < buckets_->all().size()) start_next_bucket();
  if (buffers_) buffers_->finish();
  for (GradientBucket& bucket : buckets_->all()) bucket.finish_sum();
  if (has_joined_) others_have_data_ = buckets_->all().front().some_rank_has_data();
}

void DataParallel::propagate(const ShardLoss& input) const {
  const auto& [loss, share] = input;
  if (!loss.is_defined() || (share == 0 && !loss.requires_grad())) return;
  // A joined rank may run the model for its collectives, but those zeros count as no gradient.
  std::vector<nn::Parameter> to_drop;
  if (has_joined_) {
    to_drop = buckets_->parameters();
    std::erase_if(to_drop, [](const nn::Parameter& parameter) { return parameter.has_grad(); });
  }
  // Weighting each shard's mean by its share makes a plain sum the mean over all samples.
  loss.backward(Tensor::full(loss.runtime(), loss.shape(), share, {.dtype = loss.dtype()}));
  for (const nn::Parameter& parameter : to_drop) parameter.zero_grad();
}

// Their backward has collectives. A bucket started among those would fall between different ones
// on ranks whose graphs differ, and the very next would wait for it anyway.
bool DataParallel::has_sync_norms() const {
  return std::ranges::any_of(norms_, &nn::BatchNorm::is_synchronous);
}

double DataParallel::buffer_weight(int64_t shard, double share) const {
  if (options_.buffers == BufferSync::kMean) return share;
  return shard == 0 ? 1 : 0;
}

void DataParallel::on_gradient_ready(int64_t parameter) {
  if (state_ != State::kInBackward) {
    fail("backward: the model belongs to a DataParallel. Call its backward(loss), so that the ",
         "ranks sum their gradients.");
  }
  buckets_->note_arrival(parameter);
  // Buckets may fill in a different order on each rank, but collectives must start in the same one.
  while (overlaps_ && started_ < buckets_->all().size() && buckets_->is_full(started_)) {
    start_next_bucket();
  }
}

void DataParallel::start_next_bucket() {
  buckets_->all()[started_++].start_sum(*group_, options_.hook, !has_joined_);
}

void DataParallel::join(const std::function<void()>& empty_step) {
  require_idle("join");
  group_->runtime().forbid_in_capture("joins the other ranks");
  if (group_->size() == 1) return;
  if (bucket_count() == 0) fail("DataParallel::join: the model has no parameters");
  has_joined_ = true;
  try {
    do {
      others_have_data_.reset();
      empty_step();
      if (!others_have_data_) fail("DataParallel::join: the empty step must call backward()");
    } while (*others_have_data_);
  } catch (...) {
    has_joined_ = false;
    throw;
  }
  has_joined_ = false;
}

void DataParallel::sync_buffers() {
  require_idle("sync_buffers");
  if (group_->size() == 1) return;
  BufferMean mean(model_, 0, *group_);
  mean.start(*group_, group_->rank(), largest_share_ != 0 ? 1 : 0);
  mean.finish();
}

const Tensor& DataParallel::bucket_order() const {
  if (!buckets_) fail("DataParallel::bucket_order: it is closed");
  return buckets_->order();
}

int DataParallel::bucket_count() const { return buckets_ ? buckets_->count() : 0; }

void DataParallel::forget_masks() {
  require_idle("forget_masks");
  if (options_.live_only) buckets_->forget_masks(*group_);
}

void DataParallel::close() {
  state_ = State::kClosed;
  hooks_.clear();
  options_.hook = nullptr;
  check_.reset();
  generators_.reset();
  buffers_.reset();
  buckets_.reset();
}

void DataParallel::require_idle(const char* op) const {
  if (state_ == State::kClosed) fail("DataParallel::", op, ": it is closed");
  if (state_ == State::kInBackward) fail("DataParallel::", op, ": backward is still running");
  if (state_ == State::kFailed) {
    fail("DataParallel::", op, ": an earlier backward failed halfway through its collectives");
  }
}

void DataParallel::refuse_sync_norms_with_shards() const {
  if (options_.shards > 0 && has_sync_norms()) {
    refuse_input("DataParallel: SyncBatchNorm cannot keep the bits the same on any number of ",
                 "ranks. Leave out either it or `shards`.");
  }
}

void DataParallel::require_one_shard_each(const char* op) const {
  require_idle(op);
  if (shard_count_ == group_->size()) return;
  fail("DataParallel::", op, ": a step has ", shard_count_, " shards, so call backward_shards()");
}

}  // namespace coppice::dist
