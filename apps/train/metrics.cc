#include "apps/train/metrics.h"

#include "apps/train/label_means.h"
#include "apps/train/loaders.h"
#include "autograd/generator.h"
#include "autograd/modes.h"
#include "autograd/ops/ops.h"
#include "base/text.h"
#include "dist/diagnostics/flight_recorder.h"
#include "tensor/copies.h"

namespace coppice::app {
namespace {

Variable sum_over_samples(const Variable& values, int64_t samples, const Task& task,
                          std::string_view name) {
  if (!values.is_defined() || (values.rank() > 0 && values.size(0) != samples)) {
    fail_fmt("{}: its step's {} is {}. Give a row for each of the {} samples, or their mean.",
             task.name, name, values.is_defined() ? to_string(values.shape()) : "undefined",
             samples);
  }
  const Variable total = sum(at_least_fp32(values.detach()));
  const int64_t count = values.shape().count();
  if (count == samples || count == 0) return total;
  return cast(total, DType::kFloat64) * (static_cast<double>(samples) / static_cast<double>(count));
}

// Adding and removing a large number drops the digits below 2^-52 of it.
Variable rounded(const Variable& values, double large) { return values + large - large; }

// Returns what makes the draws from now on come again. A step may draw the labels that it ignores.
std::function<void()> mark_random_numbers(Runtime& runtime, const nn::Module& model) {
  RandomState& random = runtime.state<RandomState>();
  const Tensor counters = model.generator()->state();
  return [&random, before = random, counters, start = counters.clone()] {
    random = before;
    counters.copy_from(start);
  };
}

}  // namespace

Variable at_least_fp32(const Variable& values) {
  return values.dtype() == DType::kBFloat16 ? cast(values, DType::kFloat32) : values;
}

Variable loss_weight_of(const Task& task, const NamedTensors& samples) {
  const Variable weights = task.loss_weight(samples);
  if (!weights.is_defined()) fail_fmt("{}: its `loss_weight` returned none", task.name);
  return sum(cast(weights.detach(), DType::kFloat64));
}

Variable reweighted(const Task& task, const Variable& loss, const Variable& factor) {
  if (!loss.is_defined() || loss.rank() > 0) {
    fail_fmt("{}: has a `loss_weight`, so its step's loss must be a scalar: the weighted mean.",
             task.name);
  }
  const Variable wide = at_least_fp32(loss);
  return wide * cast(factor, wide.dtype());
}

// fp64 counts exactly, however many samples there are.
Metrics::Metrics(Runtime& runtime, const Task& task)
    : task_(task),
      sums_(Tensor::zeros(runtime, {2, 2 + std::ssize(task.metrics)}, {DType::kFloat64})) {}

void Metrics::add(const StepOutput& output, int64_t samples) {
  if (output.metrics.size() != task_.metrics.size()) {
    fail_fmt("{}: its step gives {} metrics, and Task::metrics names {}. Make the two agree.",
             task_.name, output.metrics.size(), task_.metrics.size());
  }
  if (samples == 0) return;  // A mean of nothing may be NaN.
  const Tensor batch = Tensor::empty(sums_.runtime(), {sums_.size(1)}, {DType::kFloat64});
  batch.select(0, 0).fill(static_cast<double>(samples));
  std::vector<TensorCopy> totals = {
      {sum_over_samples(output.loss, samples, task_, "loss").value(), batch.select(0, 1)}};
  for (int64_t i = 0; i < std::ssize(output.metrics); ++i) {
    totals.push_back(
        {sum_over_samples(output.metrics[i], samples, task_, task_.metrics[i].name).value(),
         batch.select(0, 2 + i)});
  }
  copy_all(totals);
  const Variable coarse = rounded(batch, 0x1p28);
  sums_.select(0, 0).add_in_place(coarse.value());
  sums_.select(0, 1).add_in_place(rounded(batch - coarse, 0.5).value());
}

Scores Metrics::collect(dist::ProcessGroup& group) {
  group.all_reduce(sums_);
  const std::vector<double> sums = sums_.to_vector<double>();
  sums_.fill(0);
  Scores scores{.samples = sums[0]};
  const size_t count = sums.size() / 2;
  for (size_t i = 1; i < count; ++i) scores.sums.push_back({sums[i], sums[count + i]});
  return scores;
}

Scores evaluate(const Rank& rank, const Workload& task, nn::Module& model, data::Loader& loader,
                const std::function<void(const data::Batch&)>& after_batch) {
  const NoGrad no_grad(rank.runtime);
  const Autocast autocast(rank.runtime, rank.precision());
  const bool was_training = model.is_training();
  model.eval();
  Metrics metrics(rank.runtime, task);
  const Task no_metrics;
  Metrics loss_weights(rank.runtime, no_metrics);
  LabelMeans means(rank, task, task.evaluation_means);
  // Given the number of all samples, it divides by what the pass before has counted.
  const auto pass = [&](std::optional<double> all_samples) {
    dist::note_phase(rank.runtime, dist::Phase::kEvaluating);
    loader.start();
    while (const data::Batch* batch = loader.next()) {
      dist::note_phase(rank.runtime, dist::Phase::kEvaluating);
      // Shard by shard, so that kernels see the same shapes on any number of ranks.
      for (int64_t shard = 0; shard < std::ssize(batch->shards); ++shard) {
        const int64_t rows = batch->shards[shard].size();
        // Under FSDP the other ranks need this one's slices, even if it has no samples.
        if (rows == 0 && !rank.options.uses_fsdp()) continue;
        const NamedTensors samples = rows_of(*batch, batch->shards[shard]);
        StepOutput output = all_samples ? means.divide(model, samples, shard,
                                                       static_cast<double>(rows) / *all_samples)
                                        : means.count(model, samples, shard);
        if (task.loss_weight && rows > 0) {
          const Variable mean_weight = loss_weight_of(task, samples) / rows;
          output.loss = reweighted(task, output.loss, mean_weight);
          loss_weights.add({mean_weight}, rows);
        }
        metrics.add(output, rows);
      }
      after_batch(*batch);
    }
    return metrics.collect(rank.group);
  };
  const std::function<void()> rewind =
      means.has_means() ? mark_random_numbers(rank.runtime, model) : nullptr;
  Scores scores = pass(std::nullopt);
  means.finish_counting();
  // Batches that are not split have their own right means, even if no two can be matched.
  const bool is_split = batching_of(rank).shards > 1;
  if (is_split) means.check();
  if (means.were_weighted() && (is_split || means.are_matched())) {
    rewind();
    scores = pass(scores.samples);
  }
  model.train(was_training);
  report_skipped_count(rank, loader, "test");
  if (scores.samples == 0)
    refuse_input("Nothing was scored: every test image is bad. Replace them.");
  if (const double weight = task.loss_weight ? loss_weights.collect(rank.group).loss() : 0;
      weight != 0) {
    scores.sums[0] = {scores.sums[0].coarse / weight, scores.sums[0].fine / weight};
  }
  return scores;
}

}  // namespace coppice::app
