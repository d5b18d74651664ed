#include "apps/train/workload.h"

#include <algorithm>

#include "apps/run/identity.h"
#include "autograd/graph.h"
#include "autograd/modes.h"
#include "base/sha256.h"
#include "base/text.h"
#include "data/loader.h"
#include "nn/blocks.h"
#include "nn/flops.h"
#include "nn/slices.h"
#include "tensor/cpu/cpu_device.h"

namespace coppice::app {
namespace {

// Empty slices take no memory. Each parameter acts as one zero, broadcast to its shape.
std::unique_ptr<nn::Module> weightless_model(Runtime& runtime, const Workload& task) {
  std::unique_ptr<nn::Module> model = task.model();
  const auto no_ranks = std::make_shared<nn::NoOtherRanks>();
  for (const nn::Parameter& parameter : model->parameters()) {
    const Tensor zeros = Tensor::zeros(runtime, {}).expand(parameter.shape());
    parameter.shard({}, [zeros] { return Variable(zeros); }, no_ranks);
  }
  model->initialize(runtime, 0);
  return model;
}

// Of a training step on the first two samples. It is empty if the step fails, which a rank will
// report with its place in the run.
Graph trace_step(Runtime& runtime, const Workload& task) try {
  const std::unique_ptr<nn::Module> model = weightless_model(runtime, task);
  data::Loader loader(runtime, task.train, {.batch_size = 2},
                      {.workers = 0, .prefetch = 1, .on_bad_sample = data::OnBadSample::kReplace});
  loader.start();
  const NamedTensors& batch = loader.next()->tensors;
  std::vector<Variable> fields;
  for (const auto& [name, tensor] : batch) fields.emplace_back(tensor);
  const NoGrad no_grad(runtime);
  return trace_graph(
      [&](const std::vector<Variable>&) { return std::vector{task.step(*model, batch).loss}; },
      fields);
} catch (const Error&) {
  return {};
}

}  // namespace

std::string Workload::metric_names() const {
  std::vector<std::string> names(metrics.size());
  std::ranges::transform(metrics, names.begin(), &Metric::name);
  return join(names, ",");
}

std::unique_ptr<nn::Module> make_model(Runtime& runtime, const Options& options,
                                       const Workload& task) {
  std::unique_ptr<nn::Module> model = task.model();
  if (options.checkpoint_activations) nn::checkpoint_blocks(*model);
  if (options.uses_fsdp()) return model;
  model->initialize(runtime, options.seed);
  load_starting_point(*model, options, task.head());
  return model;
}

void check_model(const Options& options, const Workload& task) {
  if (options.weights.empty() && options.masks.empty()) return void(task.model());
  require_intact(options.weights);
  require_intact(options.masks);
  Runtime runtime(cpu_device());
  load_starting_point(*weightless_model(runtime, task), options, task.head());
}

std::map<std::string, int64_t> count_weight_uses(const Workload& task) {
  if (!task.sample_shape) return {};
  Runtime runtime(cpu_device());
  try {
    return nn::weight_uses(runtime, *task.model(), *task.sample_shape);
  } catch (const Error&) {
    return {};  // It costs only a plot.
  }
}

void check_norm_batches(const Options& options, const Workload& task) {
  const int64_t parts = options.sync_bn
                            ? options.accumulate
                            : options.shards.value_or(options.accumulate * *options.ranks);
  if (std::min(options.batch_size, task.train->size()) >= 2 * parts) return;
  Runtime runtime(cpu_device());
  const Graph graph = trace_step(runtime, task);
  for (const Graph::Op& op : graph.ops) {
    if (op.kind != OpKind::kBatchNorm || !op.attribute<bool>("training")) continue;
    const Shape& shape = graph.values[op.inputs[0]].shape;
    if (shape.count() > shape[1] * std::min<int64_t>(2, task.train->size())) continue;
    refuse_fmt(
        "--batch-size {}: leaves a rank or shard with one sample, so the batch norm {} would see "
        "one value a channel, and pass no gradient. Give a batch of at least {} {}, or fewer ranks "
        "or shards{}.",
        options.batch_size, op.module, 2 * parts, task.unit,
        task.classes > 0 ? ", or larger images" : "");
  }
}

void add_program_digest(Workload& task, bool covers_step) {
  std::string text;
  for (const auto& [name, parameter] : task.model()->named_parameters())
    text += fmt::format("{} {}\n", name, parameter.shape());
  if (covers_step) {
    Runtime runtime(cpu_device());
    text += to_string(trace_step(runtime, task));
  }
  task.inputs[program_key()] = sha256(text);
}

}  // namespace coppice::app
