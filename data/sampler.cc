#include "data/sampler.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "base/text.h"

namespace coppice::data {

Sampler::Sampler(int64_t sample_count, const Batching& batching)
    : batch_size_(batching.batch_size),
      shard_count_(batching.shards == 0 ? batching.ranks : batching.shards) {
  if (sample_count < 0) fail_fmt("Sampler: a data set cannot have {} samples", sample_count);
  if (batch_size_ < 1) fail_fmt("Sampler: the batch size must be positive, not {}", batch_size_);
  if (batching.rank < 0 || batching.rank >= batching.ranks) {
    fail_fmt("Sampler: there is no rank {} among {}", batching.rank, batching.ranks);
  }
  if (shard_count_ < batching.ranks) {
    fail_fmt("Sampler: {} ranks need at least as many shards, not {}", batching.ranks,
             shard_count_);
  }
  own_shards_ = Range{0, shard_count_}.part(batching.rank, batching.ranks);
  order_.resize(sample_count);
  start({});
}

void Sampler::start(const EpochPlan& plan) {
  if (plan.first_step < 0 || plan.first_step > step_count()) {
    fail_fmt("Sampler: cannot start at step {} of an epoch of {}", plan.first_step, step_count());
  }
  if (plan.repeats < 1) fail_fmt("Sampler: repeats must be positive, not {}", plan.repeats);
  sample_key_ = plan.key.with("sample").with(plan.epoch);
  evens_last_steps_ = plan.evens_last_steps;
  std::iota(order_.begin(), order_.end(), 0);
  if (plan.shuffle) shuffle(plan.key.with("order").with(plan.epoch));
  if (plan.repeats > 1) repeat(plan.repeats);
}

void Sampler::shuffle(RandomKey key) {
  // Fisher and Yates's shuffle. std::shuffle differs from one standard library to the next.
  Random random(key);
  for (int64_t left = std::ssize(order_); left > 1; --left) {
    std::swap(order_[left - 1], order_[random.below(left)]);
  }
}

// A step holds what it would if each sample came `repeats` times in a row. Within it, all first
// copies come first, then all second copies, and so on: the copies go to different shards, and
// mixup does not pair an image with itself.
void Sampler::repeat(int64_t repeats) {
  const std::vector<int64_t> distinct(order_.begin(),
                                      order_.begin() + (size() + repeats - 1) / repeats);
  for (int64_t step = 0; step < step_count(); ++step) {
    const Range places = step_places(step);
    int64_t place = places.begin;
    for (int64_t copy = 0; copy < std::min(repeats, places.size()); ++copy) {
      for (int64_t i = places.begin + copy; i < places.end; i += repeats) {
        order_[place++] = distinct[i / repeats];
      }
    }
  }
}

int64_t Sampler::step_count() const {
  return order_.empty() ? 0 : (std::ssize(order_) - 1) / batch_size_ + 1;
}

Range Sampler::step_places(int64_t step) const {
  const int64_t last = step_count() - 1;
  const bool is_last_short = last > 0 && 2 * (size() - last * batch_size_) < batch_size_;
  if (evens_last_steps_ && is_last_short && step >= last - 1) {
    return Range{(last - 1) * batch_size_, size()}.part(step - (last - 1), 2);
  }
  const int64_t begin = step * batch_size_;
  return {begin, begin + std::min<int64_t>(batch_size_, std::ssize(order_) - begin)};
}

Range Sampler::shard_places(int64_t step, int64_t shard) const {
  return step_places(step).part(shard, shard_count_);
}

Range Sampler::own_places(int64_t step) const {
  return {shard_places(step, own_shards_.begin).begin, shard_places(step, own_shards_.end - 1).end};
}

}  // namespace coppice::data
