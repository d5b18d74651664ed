#include "dist/gradient_bucket.h"

#include <utility>

#include "base/error.h"
#include "tensor/allocator.h"

namespace coppice::dist {
namespace {

// Rounded up, so that the next gradient starts as well aligned as a tensor of its own would.
int64_t padded_count(const nn::Parameter& parameter) {
  const int64_t step = Allocator::kAlignment / size_of(parameter.value().dtype());
  return (parameter.shape().count() + step - 1) / step * step;
}

}  // namespace

GradientBucket::GradientBucket(int index, std::vector<nn::Parameter> parameters, int64_t shards,
                               const ProcessGroup& group)
    : index_(index), parameters_(std::move(parameters)), is_set_aside_(parameters_.size()) {
  int64_t count = std::ssize(parameters_) + (index == 0 ? 1 : 0);
  for (const nn::Parameter& parameter : parameters_) count += padded_count(parameter);
  const Tensor& sample = parameters_.front().value();
  flat_ = Tensor::zeros(sample.runtime(), {count},
                        {.dtype = sample.dtype(), .purpose = Purpose::kGradients});
  int64_t offset = 0;
  for (const nn::Parameter& parameter : parameters_) {
    const Tensor present = parameter.grad();
    gradients_.push_back(flat_.slice(0, offset, offset + parameter.shape().count()));
    parameter.bind_grad(gradients_.back());
    offset += padded_count(parameter);
    if (!present.is_defined()) continue;
    gradients_.back().copy_from(present.flat());
    parameter.mark_grad_present();
  }
  votes_ = flat_.slice(0, offset, count);
  if (shards > 0) shard_sum_.emplace(flat_, shards, group);
}

void GradientBucket::vote() {
  votes_.fill(1);
  for (int64_t i = 0; i < std::ssize(parameters_); ++i) {
    if (parameters_[i].has_grad()) continue;
    gradients_[i].fill(0);
    votes_.select(0, i).fill(0);
  }
}

void GradientBucket::set_aside(int64_t shard, bool is_first) {
  vote();
  shard_sum_->set_aside(shard);
  for (size_t i = 0; i < parameters_.size(); ++i) {
    is_set_aside_[i] = parameters_[i].has_grad() || (!is_first && is_set_aside_[i]);
    parameters_[i].zero_grad();
  }
}

void GradientBucket::start_sum(ProcessGroup& group, const CommunicationHook& hook, bool has_data) {
  vote();
  if (index_ == 0 && !has_data) votes_.select(0, -1).fill(0);
  if (shard_sum_) {
    sum_ = shard_sum_->start(group);
  } else if (hook) {
    // The votes go apart, where no compression can spoil them.
    sum_ = group.start_all_reduce(votes_);
    finish_hook_ = hook(group, flat_.slice(0, 0, flat_.count() - votes_.count()), index_);
  } else {
    sum_ = group.start_all_reduce(flat_);
  }
}

void GradientBucket::finish_sum() {
  sum_.wait();
  if (const FinishSum finish = std::exchange(finish_hook_, nullptr)) finish();
  std::vector<double> votes;
  for (size_t i = 0; i < parameters_.size(); ++i) {
    const nn::Parameter& parameter = parameters_[i];
    if (parameter.has_grad()) continue;
    if (!is_set_aside_[i] && votes.empty()) {
      flat_.runtime().forbid_in_capture(
          concat_text("gives ", parameter.name(), " no gradient, and so must ask other ranks")
              .c_str());
      votes = votes_.to_vector<double>();
    }
    if (is_set_aside_[i] || votes[i] > 0) parameter.mark_grad_present();
  }
}

}  // namespace coppice::dist
