#include "apps/train/workload.h"

#include <algorithm>

#include "apps/run/identity.h"
#include "autograd/modes.h"
#include "base/text.h"
#include "dist/ddp/sync_batch_norm.h"
#include "nn/blocks.h"
#include "nn/flops.h"
#include "nn/slices.h"
#include "tensor/cpu/cpu_device.h"

namespace coppice::app {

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
  const std::unique_ptr<nn::Module> twin = task.model();
  // Empty slices take no memory, and show as well whether the file fits.
  const auto no_ranks = std::make_shared<nn::NoOtherRanks>();
  for (const nn::Parameter& parameter : twin->parameters()) {
    parameter.shard({}, [] { return Variable(); }, no_ranks);
  }
  twin->initialize(runtime, options.seed);
  load_starting_point(*twin, options, task.head());
}

void check_norm_batches(const Options& options, const Workload& task) {
  const int64_t parts = options.sync_bn
                            ? options.accumulate
                            : options.shards.value_or(options.accumulate * *options.ranks);
  if (std::min(options.batch_size, task.train->size()) >= 2 * parts || !task.sample_shape) return;
  Runtime runtime(cpu_device());
  const auto twin = task.model();
  if (dist::batch_norms_of(*twin).empty()) return;
  twin->initialize(runtime, 0);
  const NoGrad no_grad(runtime);
  // A norm counts the batches that it learns from. One that counts neither of these is not in use.
  const auto counts_after = [&](int64_t samples) {
    Shape shape = *task.sample_shape;
    shape[0] = samples;
    twin->forward(Tensor::zeros(runtime, shape, {.layout = Layout::kChannelsLast}));
    std::map<std::string, double> counts;
    for (const auto& [name, buffer] : twin->buffers()) {
      if (name.ends_with(".num_batches_tracked")) {
        counts[name.substr(0, name.rfind('.'))] = buffer.item();
      }
    }
    return counts;
  };
  const std::map<std::string, double> of_one = counts_after(1);
  for (const auto& [name, count] : counts_after(2)) {
    if (count == 0 || of_one.at(name) > 0) continue;
    refuse_fmt(
        "--batch-size {}: leaves a rank or shard with one image, so the batch norm {} would see "
        "one value a channel, and pass no gradient. Give a batch of at least {} images, fewer "
        "ranks or shards, or larger images.",
        options.batch_size, name, 2 * parts);
  }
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

}  // namespace coppice::app
