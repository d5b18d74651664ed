#include "apps/trainer/metrics.h"

#include "autograd/ops/ops.h"

namespace coppice::app {

Scores& Scores::operator+=(const Scores& more) {
  samples += more.samples;
  loss_sum += more.loss_sum;
  top1_hits += more.top1_hits;
  top5_hits += more.top5_hits;
  return *this;
}

// fp64 counts exactly, however many samples there are.
Metrics::Metrics(Runtime& runtime) : sums_(Tensor::zeros(runtime, {4}, {DType::kFloat64})) {}

void Metrics::add(const Variable& logits, const Variable& labels, const Variable& losses) {
  const Variable places = label_rank(logits, labels.rank() == 2 ? argmax(labels, 1) : labels);
  const Tensor batch = sums_.empty_like(sums_.dtype());
  batch.select(0, 0).fill(static_cast<double>(labels.size(0)));
  batch.select(0, 1).copy_from(sum(losses.detach()).value());
  batch.select(0, 2).copy_from(sum(places < 1).value());
  batch.select(0, 3).copy_from(sum(places < std::min<int64_t>(5, logits.size(1))).value());
  // Adding and removing this rounds to a multiple of 2^-24. Sums of such numbers are exact, so they
  // do not depend on their order, or on when they were collected.
  const Tensor rounder = Tensor::full(batch.runtime(), {}, 0x1p28, {DType::kFloat64});
  batch.add_in_place(rounder);
  rounder.fill(-0x1p28);
  batch.add_in_place(rounder);
  sums_.add_in_place(batch);
}

Scores Metrics::collect(dist::ProcessGroup& group) {
  group.all_reduce(sums_);
  const std::vector<double> sums = sums_.to_vector<double>();
  sums_.fill(0);
  return {sums[0], sums[1], sums[2], sums[3]};
}

}  // namespace coppice::app
