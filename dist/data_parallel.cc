#include "dist/data_parallel.h"

#include <algorithm>

#include "base/error.h"
#include "dist/agreement.h"
#include "dist/replica.h"

namespace coppice::dist {
namespace {

// The last bucket's sum cannot overlap backward, so even a small model should have several.
int64_t default_bucket_bytes(const std::vector<nn::Parameter>& parameters) {
  int64_t bytes = 0;
  for (const nn::Parameter& parameter : parameters) bytes += parameter.value().bytes();
  return std::clamp(bytes / 4, int64_t{64} << 10, int64_t{25} << 20);
}

}  // namespace

DataParallel::DataParallel(nn::Module& model, ProcessGroup& group, const Options& options)
    : model_(model), group_(group) {
  if (options.bucket_bytes < 0) {
    refuse_input("DataParallel: a bucket cannot hold ", options.bucket_bytes, " bytes");
  }
  replicate(model, group);
  const std::vector<nn::Parameter> parameters = model.parameters();
  const int64_t bucket_bytes =
      options.bucket_bytes > 0 ? options.bucket_bytes : default_bucket_bytes(parameters);
  require_same_on_all_ranks(group, "the bucket size", std::to_string(bucket_bytes));
  buckets_ = make_buckets(parameters, bucket_bytes);
  for (size_t bucket = 0; bucket < buckets_.size(); ++bucket) {
    for (const nn::Parameter& parameter : buckets_[bucket].parameters()) {
      hooks_.push_back(parameter.on_grad_ready([this, bucket] { on_gradient_ready(bucket); }));
    }
  }
}

DataParallel::~DataParallel() {
  close_quietly([this] { close(); });
}

void DataParallel::backward(const Variable& loss, double share) {
  require_idle("backward");
  if (!(share >= 0 && share <= 1)) {
    fail("DataParallel::backward: a share of the batch is from 0 to 1, not ", share);
  }
  if (loss.is_defined() && loss.shape().count() != 1) {
    fail("DataParallel::backward: the loss has shape ", loss.shape(), ". Pass its mean.");
  }
  largest_share_ = std::max(largest_share_.value_or(0), share);
  state_ = State::kInBackward;
  try {
    run_backward(loss, share);
    state_ = State::kIdle;
  } catch (...) {
    // Sums that really began have left this rank out of step with the others.
    const bool has_sent = started_ > 0 && !group_->runtime().is_capturing();
    state_ = has_sent ? State::kFailed : State::kIdle;
    throw;
  }
}

void DataParallel::run_backward(const Variable& loss, double share) {
  started_ = 0;
  awaited_.clear();
  for (const GradientBucket& bucket : buckets_) {
    awaited_.push_back(bucket.parameters().size());
    // Gradients kept from an earlier pass are already sums, so only one rank may bring them in.
    if (group_->rank() == 0) continue;
    for (const nn::Parameter& parameter : bucket.parameters()) parameter.zero_grad();
  }

  // Weighting each rank's mean by its share makes a plain sum the mean over all samples.
  if (loss.is_defined() && (share > 0 || loss.requires_grad())) {
    loss.backward(Tensor::full(loss.runtime(), loss.shape(), share, {.dtype = loss.dtype()}));
  }
  if (group_->size() == 1) return;

  std::ranges::fill(awaited_, 0);  // What has not come by now will not come.
  start_full_buckets();
  for (GradientBucket& bucket : buckets_) bucket.finish_sum();
}

void DataParallel::on_gradient_ready(size_t bucket) {
  if (state_ != State::kInBackward) {
    fail("backward: the model belongs to a DataParallel. Call its backward(loss), so that the ",
         "ranks sum their gradients.");
  }
  --awaited_[bucket];
  if (group_->size() > 1) start_full_buckets();
}

// Buckets may fill in a different order on each rank, but collectives must start in the same one.
void DataParallel::start_full_buckets() {
  while (started_ < buckets_.size() && awaited_[started_] == 0) {
    buckets_[started_++].start_sum(*group_);
  }
}

void DataParallel::sync_buffers() {
  require_idle("sync_buffers");
  average_buffers(model_, *group_, group_->rank() == 0 || largest_share_ != 0);
}

void DataParallel::close() {
  state_ = State::kClosed;
  hooks_.clear();
  for (const GradientBucket& bucket : buckets_) {
    for (const nn::Parameter& parameter : bucket.parameters()) parameter.bind_grad({});
  }
  buckets_.clear();
}

void DataParallel::require_idle(const char* op) const {
  if (state_ == State::kClosed) fail("DataParallel::", op, ": it is closed");
  if (state_ == State::kInBackward) fail("DataParallel::", op, ": backward is still running");
  if (state_ == State::kFailed) {
    fail("DataParallel::", op, ": an earlier backward failed halfway through its collectives");
  }
}

}  // namespace coppice::dist
