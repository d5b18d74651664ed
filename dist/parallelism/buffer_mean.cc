#include "dist/parallelism/buffer_mean.h"

#include "autograd/ops/ops.h"
#include "tensor/copies.h"

namespace coppice::dist {
namespace {

Tensor room_for(Runtime& runtime, int64_t count, DType dtype) {
  return Tensor::empty(runtime, {count}, {.dtype = dtype, .purpose = Purpose::kCommunication});
}

void copy_each(const std::vector<Tensor>& from, const std::vector<Tensor>& to) {
  std::vector<TensorCopy> copies;
  copies.reserve(from.size());
  for (size_t i = 0; i < from.size(); ++i) copies.push_back({from[i], to[i]});
  copy_all(copies);
}

}  // namespace

BufferMean::Bundle::Bundle(const nn::Module& model, DType dtype, Runtime& runtime) {
  int64_t count = 0;
  for (const auto& [name, buffer] : model.buffers()) {
    if (is_floating(buffer.dtype()) != is_floating(dtype)) continue;
    members_.push_back(buffer);
    count += buffer.count();
  }
  flat = room_for(runtime, count, dtype);
  int64_t offset = 0;
  for (const Tensor& member : members_) {
    places_.push_back(flat.slice(0, offset, offset + member.count()).reshape(member.shape()));
    offset += member.count();
  }
}

void BufferMean::Bundle::gather() const { copy_each(members_, places_); }

void BufferMean::Bundle::scatter() const { copy_each(places_, members_); }

BufferMean::BufferMean(const nn::Module& model, int64_t shards, const ProcessGroup& group)
    : statistics_(model, DType::kFloat64, group.runtime()),
      counters_(model, DType::kInt64, group.runtime()),
      statistics_at_start_(room_for(group.runtime(), statistics_.flat.count(), DType::kFloat64)),
      counters_at_start_(room_for(group.runtime(), counters_.flat.count(), DType::kInt64)),
      weighted_(room_for(group.runtime(), statistics_.flat.count() + 1, DType::kFloat64)),
      first_counters_(room_for(group.runtime(), counters_.flat.count(), DType::kInt64)) {
  if (shards > 0) fixed_order_sum_.emplace(weighted_, shards, group);
}

void BufferMean::note_start() const {
  statistics_.gather();
  counters_.gather();
  statistics_at_start_.copy_from(statistics_.flat);
  counters_at_start_.copy_from(counters_.flat);
}

void BufferMean::take(int64_t shard, double weight) const {
  statistics_.gather();
  if (weight == 0) {
    weighted_.fill(0);  // Not a product, since a buffer may hold infinities.
  } else {
    weighted_.slice(0, 0, statistics_.flat.count())
        .copy_from((Variable(statistics_.flat) * weight).value());
    weighted_.select(0, -1).fill(weight);
  }
  if (shard != 0) return;
  counters_.gather();
  first_counters_.copy_from(counters_.flat);
}

void BufferMean::set_aside(int64_t shard, double weight) const {
  take(shard, weight);
  fixed_order_sum_->set_aside(shard);
  statistics_.flat.copy_from(statistics_at_start_);
  counters_.flat.copy_from(counters_at_start_);
  statistics_.scatter();
  counters_.scatter();
}

void BufferMean::average(ProcessGroup& group, int64_t shard, double weight) const {
  take(shard, weight);
  Work statistics_sum;
  Work counters_sum;
  if (!statistics_.is_empty()) {
    statistics_sum =
        fixed_order_sum_ ? fixed_order_sum_->start(group) : group.start_all_reduce(weighted_);
  }
  if (!counters_.is_empty()) {
    if (group.rank() != 0) first_counters_.fill(0);  // A sum with zeros is a broadcast.
    counters_sum = group.start_all_reduce(first_counters_);
  }
  statistics_sum.wait();
  counters_sum.wait();
  const Variable sums = weighted_.slice(0, 0, statistics_.flat.count());
  const Variable total = weighted_.select(0, -1);
  statistics_.flat.copy_from(where(total > 0, sums / total, statistics_.flat).value());
  counters_.flat.copy_from(first_counters_);
  statistics_.scatter();
  counters_.scatter();
}

}  // namespace coppice::dist
