#include "dist/bucket_set.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "base/error.h"
#include "dist/agreement.h"
#include "tensor/trace.h"

namespace coppice::dist {
namespace {

bool is_permutation(std::vector<int64_t> order) {
  std::vector<int64_t> sorted(order.size());
  std::iota(sorted.begin(), sorted.end(), 0);
  std::ranges::sort(order);
  return order == sorted;
}

}  // namespace

BucketSet::BucketSet(std::vector<nn::Parameter> parameters, int64_t bucket_bytes, int64_t shards,
                     ProcessGroup& group)
    : parameters_(std::move(parameters)),
      bucket_bytes_(bucket_bytes),
      shards_(shards),
      is_settled_(group.size() == 1 || parameters_.empty()),  // Then there is nothing to overlap.
      order_(Tensor::full(group.runtime(), {std::ssize(parameters_)}, -1,
                          {.dtype = DType::kInt64, .purpose = Purpose::kCommunication})),
      bucket_of_(parameters_.size()) {
  for (const nn::Parameter& parameter : parameters_) parameter.zero_grad();
  build(completed({}), group);
}

BucketSet::~BucketSet() {
  close_quietly([this] {
    for (const nn::Parameter& parameter : parameters_) parameter.bind_grad({});
  });
}

void BucketSet::begin_pass() {
  arrivals_.clear();
  awaited_.clear();
  for (const GradientBucket& bucket : buckets_) awaited_.push_back(bucket.parameters().size());
}

void BucketSet::note_arrival(int64_t parameter) {
  arrivals_.push_back(parameter);
  --awaited_[bucket_of_[parameter]];
  trace_arrival(bucket_of_[parameter]);
}

// A bucket is filling from its first gradient to its last.
void BucketSet::trace_arrival(size_t bucket) const {
  Runtime& runtime = order_.runtime();
  const Trace& trace = Trace::of(runtime);
  if (!trace.is_on()) return;
  const std::vector<nn::Parameter>& members = buckets_[bucket].parameters();
  const std::string track = concat_text("bucket ", bucket);
  if (awaited_[bucket] + 1 == members.size()) {
    int64_t bytes = 0;
    for (const nn::Parameter& member : members) bytes += member.value().bytes();
    trace.end(runtime.stream(), track);  // A pass that left a member unused never filled it.
    trace.begin(runtime.stream(), {track, Activity::kFilling, "filling", bytes});
  }
  if (is_full(bucket)) trace.end(runtime.stream(), track);
}

void BucketSet::settle(ProcessGroup& group) {
  if (order_.select(0, 0).item() < 0) {
    order_.copy_from(Tensor::from(group.runtime(), order_.shape(), completed(arrivals_)));
  }
  group.broadcast(order_);
  const std::vector<int64_t> order = order_.to_vector<int64_t>();
  if (!is_permutation(order)) {
    fail("DataParallel: the bucket order that it was given does not list each parameter once");
  }
  build(order, group);
  is_settled_ = true;
}

void BucketSet::follow_masks(ProcessGroup& group) {
  if (std::ranges::none_of(buckets_, &GradientBucket::lags_behind_masks)) return;
  group.runtime().forbid_in_capture("is the first since a mask changed, and so reads the masks");
  std::string digests;
  for (GradientBucket& bucket : buckets_) {
    digests += concat_text("digest ", bucket.follow_masks(group), " in the bucket of ",
                           bucket.parameters().front().name(), '\n');
  }
  try {
    // With as many live weights in other places, the sums would be wrong and nothing would show it.
    require_same_on_all_ranks(group, "the masks", digests);
  } catch (...) {
    forget_masks(group);
    throw;
  }
}

void BucketSet::forget_masks(const ProcessGroup& group) {
  for (GradientBucket& bucket : buckets_) bucket.forget_masks(group);
}

std::vector<int64_t> BucketSet::completed(std::vector<int64_t> order) const {
  std::vector<bool> is_listed(parameters_.size());
  for (const int64_t parameter : order) is_listed[parameter] = true;
  for (int64_t parameter = std::ssize(parameters_) - 1; parameter >= 0; --parameter) {
    if (!is_listed[parameter]) order.push_back(parameter);
  }
  return order;
}

void BucketSet::build(const std::vector<int64_t>& order, const ProcessGroup& group) {
  buckets_.clear();  // The parameters keep an old bucket's memory until the last has moved out.
  std::vector<nn::Parameter> members;
  int64_t bytes = 0;
  for (const int64_t parameter : order) {
    members.push_back(parameters_[parameter]);
    bucket_of_[parameter] = buckets_.size();
    bytes += members.back().value().bytes();
    if (parameter == order.back() || bytes >= bucket_bytes_) {
      buckets_.emplace_back(count(), std::exchange(members, {}), shards_, group);
      bytes = 0;
    }
  }
}

}  // namespace coppice::dist
