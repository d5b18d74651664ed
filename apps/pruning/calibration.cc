#include "apps/pruning/calibration.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "apps/cli/console.h"
#include "apps/train/loaders.h"
#include "apps/train/stop_signals.h"
#include "autograd/ops/ops.h"
#include "autograd/tracer.h"
#include "base/text.h"
#include "dist/collectives/fixed_order_sum.h"
#include "dist/ddp/sync_batch_norm.h"
#include "dist/diagnostics/flight_recorder.h"
#include "dist/fsdp/whole_tensors.h"
#include "nn/layers.h"
#include "nn/slices.h"

namespace coppice::app {
namespace {

// Whatever the ranks and --batch-size are, so that they change the result only by rounding.
constexpr int64_t kMostInBatch = 32;

int64_t divided_up(int64_t count, int64_t by) { return (count + by - 1) / by; }

// A whole copy in evaluation mode. Ranks can run it at their own pace, as under FSDP or --sync-bn
// they cannot run the model.
std::unique_ptr<nn::Module> copy_of_model(const Rank& rank, const Workload& task,
                                          const Learner& learner) {
  std::unique_ptr<nn::Module> copy = task.model_with(learner.channels());
  copy->initialize(rank.runtime, rank.options.seed);
  const nn::Module& model = learner.model();
  nn::load_weights(*copy, dist::whole_tensors(model.state_dict(), model, rank.group), "the model");
  copy->eval();
  return copy;
}

// Shows `add` every op of the model on this rank's calibration samples, for it to add to `sums`.
// Then sums those over the ranks, in the order that --shards asks for.
void sum_over_samples(const Rank& rank, const Workload& task, nn::Module& model,
                      const std::string& label, const std::vector<Tensor>& sums,
                      const Tracer::Observer& add) {
  const auto& samples = task.plain_train ? task.plain_train : task.train;
  const int64_t count = std::min(rank.options.calibration, samples->size());
  const Range batches{0, divided_up(count, kMostInBatch)};
  const int64_t batch_size = divided_up(count, batches.end);
  const int64_t ranks = rank.group.size();
  const int64_t shards = rank.options.shards.value_or(ranks);
  const Range own = Range{0, shards}.part(rank.group.rank(), ranks);
  std::vector<dist::FixedOrderSum> totals;
  totals.reserve(sums.size());
  for (const Tensor& sum : sums) totals.emplace_back(sum.flat(), shards, rank.group);

  data::Loader loader = training_loader(rank, samples, {.batch_size = batch_size});
  loader.start({.shuffle = true,
                .key = RandomKey(rank.options.seed).with("calibration"),
                .first_step = batches.part(own.begin, shards).begin});
  ProgressMeter meter(rank.console, {.label = label, .total = count, .unit = task.unit});
  const NoGrad no_grad(rank.runtime);
  // Every rank takes as many turns as the busiest may need, so that they can agree to stop.
  for (int64_t shard = own.begin; shard < own.begin + divided_up(shards, ranks); ++shard) {
    const Range steps = shard < own.end ? batches.part(shard, shards) : Range();
    for (int64_t turn = 0; turn < divided_up(batches.end, shards); ++turn) {
      dist::note_phase(rank.runtime, dist::Phase::kPruning);
      stop_if_asked(rank.group, /*is_in_mid_pruning=*/true);
      if (turn >= steps.size()) continue;
      const int64_t rows = std::min(batch_size, count - (steps.begin + turn) * batch_size);
      const NamedTensors batch = rows_of(*loader.next(), {0, rows});
      Tracer tracer(rank.runtime, add);  // NOLINT(misc-const-correctness): ops change it.
      task.step(model, batch);
      meter.advance(rows * ranks);
    }
    for (size_t i = 0; shard + 1 < own.end && i < sums.size(); ++i) {
      totals[i].set_aside(shard);
      sums[i].fill(0);
    }
  }
  for (const dist::FixedOrderSum& total : totals) total.start(rank.group).wait();
}

// Of a parameter or a buffer, and else empty.
std::string name_of_operand(const Graph& graph, const Graph::Op& op, size_t operand) {
  const Graph::Id id = operand < op.inputs.size() ? op.inputs[operand] : Graph::kNone;
  return id == Graph::kNone ? "" : graph.values[id].name;
}

bool is_product(const Graph::Op& op) {
  return op.kind == OpKind::kConv2d || op.kind == OpKind::kLinear;
}

// The op that uses a weight, unless some other kind does too, as an embedding that is tied to it.
const Graph::Op* product_with(const Graph& graph, const nn::Parameter& weight) {
  const Graph::Op* product = nullptr;
  for (const Graph::Op& op : graph.ops) {
    for (size_t operand = 0; operand < op.inputs.size(); ++operand) {
      if (name_of_operand(graph, op, operand) != weight.name()) continue;
      if (!is_product(op) || operand != 1) return nullptr;
      product = &op;
    }
  }
  return product;
}

Tensor whole_mask(const nn::Parameter& weight) {
  return nn::whole_of(weight, weight.mask().to(DType::kFloat32)).to(DType::kBool);
}

}  // namespace

bool measures_norms(const PruningOptions& options, nn::Module& model) {
  return options.calibration > 0 && !dist::batch_norms_of(model).empty();
}

void measure_norms(const Rank& rank, const Workload& task, const Learner& learner) {
  if (!measures_norms(rank.options, learner.model())) return;
  const std::unique_ptr<nn::Module> copy = copy_of_model(rank, task, learner);
  const std::map<std::string, nn::Parameter> parameters = learner.model().named_parameters();
  // By the name of a norm's scale: for each channel, the sums of 1, x and x^2.
  NamedTensors moments;
  std::vector<Tensor> sums;
  for (nn::BatchNorm* norm : dist::batch_norms_of(*copy)) {
    const nn::Parameter scale = norm->named_parameters().at("weight");
    if (!parameters.at(scale.name()).requires_grad()) continue;
    norm->train();  // So that the layers after it see what they will once it is measured.
    sums.push_back(Tensor::zeros(rank.runtime, {3, scale.shape()[0]}, {DType::kFloat64}));
    moments[scale.name()] = sums.back();
  }
  if (sums.empty()) return;

  const auto add = [&](const Graph& graph, const Graph::Op& op, const Tensor& input) {
    const auto found = moments.find(name_of_operand(graph, op, 1));
    if (op.kind != OpKind::kBatchNorm || found == moments.end() || input.count() == 0) return;
    const Variable rows = input.transpose(0, 1).reshape({input.size(1), -1});
    const Variable average = cast(mean(rows, 1), DType::kFloat64);
    const Variable square = cast(variance(rows, 1, false, 0), DType::kFloat64) + average * average;
    found->second.add_in_place((stack({average * 0 + 1, average, square}) * rows.size(1)).value());
  };
  sum_over_samples(rank, task, *copy, "measuring norms", sums, add);

  const NamedTensors buffers = learner.model().buffers();
  for (const auto& [name, sum] : moments) {
    const double count = sum.select(0, 0).select(0, 0).item();
    if (count < 2) continue;
    const std::string norm = name.substr(0, name.rfind("weight"));
    const Variable average = Variable(sum.select(0, 1)) / count;
    const Variable spread = maximum(Variable(sum.select(0, 2)) - average * average * count, 0);
    buffers.at(norm + "running_mean").copy_from(average.value());
    buffers.at(norm + "running_var").copy_from((spread / (count - 1)).value());
  }
}

void SparseGpt::read_inputs(const std::vector<nn::Parameter>& weights) {
  const std::unique_ptr<nn::Module> copy = copy_of_model(rank_, task_, learner_);
  const Graph sample = trace_sample(rank_.runtime, *copy, task_);
  std::map<std::string, nn::InputHessian> hessians;
  std::vector<Tensor> sums;
  std::vector<std::string> others;
  for (const nn::Parameter& weight : weights) {
    if (!weight.requires_grad()) continue;  // Frozen values stay as they are.
    const Shape& shape = weight.shape();
    const Graph::Op* op = product_with(sample, weight);
    if (op == nullptr || shape.count() > shape[0] * nn::InputHessian::kMostInputs) {
      others.push_back(weight.name());
      continue;
    }
    const auto made =
        hessians.try_emplace(weight.name(), rank_.runtime, *op, shape, pattern_).first;
    std::ranges::copy(made->second.strips(), std::back_inserter(sums));
  }
  if (!others.empty()) {
    rank_.console.print(fmt::format(
        "Pruned by magnitude alone, since SparseGPT takes only plain convolutions and linear "
        "layers of up to {} inputs: {}",
        with_commas(nn::InputHessian::kMostInputs), join(others, ", ")));
  }
  const auto add = [&](const Graph& graph, const Graph::Op& op, const Tensor& input) {
    const auto found = hessians.find(name_of_operand(graph, op, 1));
    if (is_product(op) && found != hessians.end()) found->second.add(op, input);
  };
  sum_over_samples(rank_, task_, *copy, "reading the layers' inputs", std::exchange(sums, {}), add);

  reconstructions_.emplace();
  for (auto& [name, hessian] : hessians) {
    dist::note_phase(rank_.runtime, dist::Phase::kPruning);
    try {
      reconstructions_->try_emplace(name, std::move(hessian));
    } catch (const Error& error) {
      fail_fmt("--criterion sparsegpt: {}: {}. Look for NaNs in the weights and the data.", name,
               error.what());
    }
    rank_.runtime.empty_cache();  // Nothing else has tensors of the strips' sizes.
  }
}

void SparseGpt::prepare(const nn::Scoring& scoring) {
  if (!reconstructions_) read_inputs(scoring.weights);
  for (const nn::Parameter& weight : scoring.weights) {
    if (!reconstructions_->contains(weight.name())) continue;
    layers_.push_back({weight, nn::whole_of(weight, weight.value()).clone(), whole_mask(weight)});
  }
}

void SparseGpt::correct() {
  for (const auto& [weight, values, live] : std::exchange(layers_, {})) {
    dist::note_phase(rank_.runtime, dist::Phase::kPruning);
    const Tensor mask = whole_mask(weight);
    reconstructions_->at(weight.name()).prune(values, live, mask);
    weight.value().copy_from(nn::held_part(weight, values));
    weight.set_mask(nn::held_part(weight, mask));
  }
}

}  // namespace coppice::app
