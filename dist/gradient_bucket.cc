#include "dist/gradient_bucket.h"

#include <algorithm>
#include <utility>

#include "tensor/allocator.h"

namespace coppice::dist {
namespace {

bool has_gradient(const nn::Parameter& parameter) { return parameter.grad().is_defined(); }

// Rounded up, so that the next gradient starts as well aligned as a tensor of its own would.
int64_t padded_count(const nn::Parameter& parameter) {
  const int64_t step = Allocator::kAlignment / size_of(parameter.value().dtype());
  return (parameter.shape().count() + step - 1) / step * step;
}

}  // namespace

GradientBucket::GradientBucket(std::vector<nn::Parameter> parameters)
    : parameters_(std::move(parameters)) {
  int64_t count = std::ssize(parameters_);
  for (const nn::Parameter& parameter : parameters_) count += padded_count(parameter);
  const Tensor& sample = parameters_.front().value();
  flat_ = Tensor::zeros(sample.runtime(), {count},
                        {.dtype = sample.dtype(), .purpose = Purpose::kGradients});
  int64_t offset = 0;
  for (const nn::Parameter& parameter : parameters_) {
    gradients_.push_back(flat_.slice(0, offset, offset + parameter.shape().count()));
    parameter.bind_grad(gradients_.back());
    offset += padded_count(parameter);
  }
  votes_ = flat_.slice(0, offset, count);
}

void GradientBucket::start_sum(ProcessGroup& group) {
  votes_.fill(1);
  for (int64_t i = 0; i < std::ssize(parameters_); ++i) {
    if (has_gradient(parameters_[i])) continue;
    gradients_[i].fill(0);
    votes_.select(0, i).fill(0);
  }
  sum_ = group.start_all_reduce(flat_);
}

void GradientBucket::finish_sum() {
  sum_.wait();
  const auto lacking = std::ranges::find_if_not(parameters_, has_gradient);
  if (lacking == parameters_.end()) return;
  flat_.runtime().forbid_in_capture(
      concat_text("gives ", lacking->name(), " no gradient, and so must ask other ranks").c_str());
  const std::vector<double> votes = votes_.to_vector<double>();
  for (size_t i = 0; i < parameters_.size(); ++i) {
    if (votes[i] > 0) parameters_[i].mark_grad_present();
  }
}

std::vector<GradientBucket> make_buckets(const std::vector<nn::Parameter>& parameters,
                                         int64_t bucket_bytes) {
  std::vector<GradientBucket> buckets;
  std::vector<nn::Parameter> members;
  int64_t bytes = 0;
  for (int64_t i = std::ssize(parameters) - 1; i >= 0; --i) {
    members.push_back(parameters[i]);
    bytes += parameters[i].value().bytes();
    if (i == 0 || bytes >= bucket_bytes) {
      buckets.emplace_back(std::exchange(members, {}));
      bytes = 0;
    }
  }
  return buckets;
}

}  // namespace coppice::dist
