#include "dist/gradient_bucket.h"

#include <algorithm>
#include <functional>
#include <string_view>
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

constexpr int64_t kNoMask = -1;

// The one place that decides whether a parameter's pruned gradients stay at home.
bool sends_live_only(const nn::Parameter& parameter) {
  return parameter.mask().is_defined() && !parameter.wants_dense_grad();
}

// In memory order.
std::vector<uint8_t> places_to_send(const nn::Parameter& parameter) {
  std::vector<uint8_t> keeps(parameter.shape().count(), 1);
  if (sends_live_only(parameter)) {
    parameter.mask().flat().read_bytes(keeps.data(), std::ssize(keeps));
  }
  return keeps;
}

}  // namespace

GradientBucket::GradientBucket(int index, std::vector<nn::Parameter> parameters, int64_t shards,
                               const ProcessGroup& group)
    : index_(index),
      shards_(shards),
      parameters_(std::move(parameters)),
      is_set_aside_(parameters_.size()) {
  int64_t count = std::ssize(parameters_) + (index == 0 ? 1 : 0);
  for (const nn::Parameter& parameter : parameters_) count += padded_count(parameter);
  const Tensor& sample = parameters_.front().value();
  flat_ = Tensor::zeros(sample.runtime(), {count},
                        {.dtype = sample.dtype(), .purpose = Purpose::kGradients});
  int64_t offset = 0;
  for (const nn::Parameter& parameter : parameters_) {
    const Tensor present = parameter.unmasked_grad();
    gradients_.push_back(flat_.slice(0, offset, offset + parameter.shape().count()));
    parameter.bind_grad(gradients_.back());
    offset += padded_count(parameter);
    if (!present.is_defined()) continue;
    gradients_.back().copy_from(present.flat());
    parameter.mark_grad_present();
  }
  votes_ = flat_.slice(0, offset, count);
  forget_masks(group);
}

std::vector<int64_t> GradientBucket::stamps() const {
  std::vector<int64_t> stamps;
  stamps.reserve(parameters_.size());
  for (const nn::Parameter& parameter : parameters_) {
    stamps.push_back(sends_live_only(parameter) ? parameter.mask().version() : kNoMask);
  }
  return stamps;
}

uint64_t GradientBucket::follow_masks(const ProcessGroup& group) {
  forget_masks(group);
  std::vector<uint8_t> travels(flat_.count());
  bool is_pruned = false;
  for (size_t i = 0; i < parameters_.size(); ++i) {
    const std::vector<uint8_t> keeps = places_to_send(parameters_[i]);
    is_pruned = is_pruned || std::ranges::find(keeps, 0) != keeps.end();
    std::ranges::copy(keeps, travels.begin() + gradients_[i].offset());
  }
  std::fill(travels.begin() + votes_.offset(), travels.end(), 1);
  if (is_pruned) {
    // One spare entry lets the loop do without a branch, which a mask would make unpredictable.
    std::vector<int64_t> places(std::ranges::count(travels, 1) + 1);
    size_t found = 0;
    for (int64_t place = 0; place < std::ssize(travels); ++place) {
      places[found] = place;
      found += travels[place] == 1 ? 1 : 0;
    }
    places.pop_back();
    packing_.emplace(flat_, places);
    if (shards_ > 0) shard_sum_.emplace(on_the_wire(), shards_, group);
  }
  followed_ = stamps();
  return std::hash<std::string_view>()(
      {reinterpret_cast<const char*>(travels.data()), travels.size()});
}

void GradientBucket::forget_masks(const ProcessGroup& group) {
  followed_.assign(parameters_.size(), kNoMask);
  packing_.reset();
  if (shards_ > 0) shard_sum_.emplace(flat_, shards_, group);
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
  if (packing_) packing_->pack();
  shard_sum_->set_aside(shard);
  for (size_t i = 0; i < parameters_.size(); ++i) {
    is_set_aside_[i] = parameters_[i].has_grad() || (!is_first && is_set_aside_[i]);
    parameters_[i].zero_grad();
  }
}

void GradientBucket::start_sum(ProcessGroup& group, const CommunicationHook& hook, bool has_data) {
  vote();
  if (index_ == 0 && !has_data) votes_.select(0, -1).fill(0);
  if (packing_) packing_->pack();
  const Tensor& sent = on_the_wire();
  if (shard_sum_) {
    sum_ = shard_sum_->start(group);
  } else if (hook) {
    // The votes go apart, where no compression can spoil them.
    const int64_t first_vote = sent.count() - votes_.count();
    sum_ = group.start_all_reduce(sent.slice(0, first_vote, sent.count()));
    finish_hook_ = hook(group, sent.slice(0, 0, first_vote), index_);
  } else {
    sum_ = group.start_all_reduce(sent);
  }
}

void GradientBucket::finish_sum() {
  sum_.wait();
  if (const FinishSum finish = std::exchange(finish_hook_, nullptr)) finish();
  if (packing_) packing_->unpack();
  std::vector<double> votes;
  for (size_t i = 0; i < parameters_.size(); ++i) {
    const nn::Parameter& parameter = parameters_[i];
    const bool is_known = parameter.has_grad() || is_set_aside_[i];
    if (!is_known && votes.empty()) {
      flat_.runtime().forbid_in_capture(
          concat_text("gives ", parameter.name(), " no gradient, and so must ask other ranks")
              .c_str());
      votes = votes_.to_vector<double>();
    }
    if (is_known || votes[i] > 0) parameter.mark_grad_present();
  }
}

}  // namespace coppice::dist
