#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <fstream>
#include <optional>

#include "apps/api/extensions.h"
#include "apps/api/version.h"
#include "apps/cli/console.h"
#include "apps/cli/option_table.h"
#include "apps/cli/options.h"
#include "apps/commands/commands.h"
#include "apps/job/job.h"
#include "apps/job/machine.h"
#include "apps/monitor/figures.h"
#include "apps/run/identity.h"
#include "apps/run/json.h"
#include "apps/run/model_card.h"
#include "apps/run/rank.h"
#include "apps/run/weights.h"
#include "apps/tasks/catalog.h"
#include "apps/tasks/classification.h"
#include "apps/train/learner.h"
#include "apps/train/workload.h"
#include "autograd/modes.h"
#include "autograd/ops/ops.h"
#include "base/error.h"
#include "base/text.h"
#include "nn/models/models.h"
#include "nn/module.h"
#include "nn/prune/criteria.h"
#include "nn/prune/masks.h"
#include "nn/prune/prune.h"
#include "tensor/allocator.h"
#include "tensor/cuda/cuda_device.h"
#include "tensor/types/random.h"

namespace coppice::app {
namespace {

// Pruned to 90% and to 95% on Fashion-MNIST, a layer of resnet20 has a density of about
// exp(-t fan_in^0.7), for one t. That is what a threshold leaves of Laplace weights of this scale.
double laplace_scale(const Shape& shape) {
  const int64_t fan_in = shape.count() / std::max<int64_t>(shape[0], 1);
  return 2 * std::pow(static_cast<double>(std::max<int64_t>(fan_in, 1)), -0.7);
}

// Redraws the prunable weights with the sizes that training would give them, so that pruning by
// magnitude leaves each layer about as dense as in a real run. Fresh weights would not do: they are
// bounded, or nearly so, and one threshold for all layers empties the widest.
void imitate_trained_weights(const nn::Module& model, RandomKey key) {
  for (const nn::Parameter& weight : nn::prunable_parameters(model)) {
    const Range held = weight.held();
    // Within (-1, 1), so that the logarithm is finite.
    const std::vector<float> drawn =
        nn::Initializer::uniform(1 - 0x1p-23).draw(key.with(weight.name()), held.begin, held.end);
    const Variable uniform = Tensor::from(weight.value().runtime(), {held.size()}, drawn);
    const Variable size = abs(uniform);
    const Variable sign = uniform / maximum(size, 0x1p-30);
    weight.value().flat().copy_from((sign * log(1 - size) * laplace_scale(weight.shape())).value());
  }
}

nn::ModelSpec bench_spec(const Options& options, const Extensions& extensions) {
  constexpr int64_t kDefaultImageSize = 32;
  const ModelCard card = card_of(options);
  data::ImageSize size{kDefaultImageSize, kDefaultImageSize};
  if (card.has_image_size()) size = {card.height, card.width};
  if (options.forward_only && card.val_crop_size > 0)
    size = {card.val_crop_size, card.val_crop_size};
  if (options.image_size) size = {*options.image_size, *options.image_size};
  return spec_without_data(options, size, extensions);
}

struct StepWork {
  int64_t weights = 0;  // The prunable ones.
  int64_t remaining_weights = 0;
  int64_t unprunable_values = 0;  // In the other parameters.
  int64_t buffer_values = 0;
  // Of the whole batch, in convolutions and linear layers. A multiply-add counts as two.
  double dense_flops = 0;
  double remaining_flops = 0;
};

// Under FSDP it is a collective.
StepWork work_of_step(const nn::Module& model, const Options& options, const Workload& task) {
  StepWork work;
  for (const nn::Parameter& parameter : model.parameters()) {
    (parameter.is_prunable() ? work.weights : work.unprunable_values) += parameter.shape().count();
  }
  for (const auto& [name, buffer] : model.buffers()) work.buffer_values += buffer.count();

  const std::vector<nn::Parameter> weights = nn::prunable_parameters(model);
  const std::vector<int64_t> live = nn::live_counts(weights);
  std::map<std::string, int64_t> uses = count_weight_uses(task);
  for (size_t i = 0; i < weights.size(); ++i) {
    // Backward has two products for each of forward's, but the images need no gradient.
    const int64_t products = options.forward_only ? 1 : (i == 0 ? 2 : 3);
    const auto each =
        static_cast<double>(2 * products * options.batch_size * uses[weights[i].name()]);
    work.remaining_weights += live[i];
    work.dense_flops += each * static_cast<double>(weights[i].shape().count());
    work.remaining_flops += each * static_cast<double>(live[i]);
  }
  return work;
}

struct Measurement {
  std::vector<double> step_seconds;
  // Over the timed steps, in the leading rank.
  int64_t system_allocations = 0;
  int64_t page_faults = 0;
  int64_t peak_resident_bytes = 0;
  int64_t reserved_bytes = 0;
  std::optional<LaunchCounts> counts;  // Of the last step, on a GPU.
  // Of choosing the masks for --sparsity: the time, and how far the peak was above the memory
  // before.
  double mask_seconds = 0;
  int64_t mask_extra_bytes = 0;
  StepWork work;
};

rusage process_usage() {
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  return usage;
}

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return (values[values.size() / 2] + values[(values.size() - 1) / 2]) / 2;
}

void measure_pruning(const nn::Module& model, double sparsity, Measurement& result) {
  int64_t pages = 0;
  std::ifstream("/proc/self/statm") >> pages >> pages;  // The second is those that are resident.
  const Stopwatch watch;
  nn::prune(*nn::magnitude_criterion(), {.model = model}, nn::Sparsity{sparsity});
  result.mask_seconds = watch.seconds();
  result.mask_extra_bytes =
      std::max<int64_t>(0, peak_resident_bytes() - pages * sysconf(_SC_PAGESIZE));
}

void run_forward(const Rank& rank, nn::Module& model, const data::Batch& batch) {
  const NoGrad no_grad(rank.runtime);
  const Autocast autocast(rank.runtime, rank.precision());
  model.eval();
  model(batch.tensors.at("image"));
}

Measurement measure(const Rank& rank, const nn::ModelSpec& spec, const Workload& task) {
  const Options& options = rank.options;
  Runtime& runtime = rank.runtime;
  Learner learner(rank, make_model(runtime, options, task), task);
  Measurement result{.step_seconds = std::vector<double>(options.steps)};
  if (options.sparsity > 0) {
    if (options.weights.empty()) {
      imitate_trained_weights(learner.model(), RandomKey(options.seed).with("trained"));
      runtime.allocator().release_free_segments();
    }
    measure_pruning(learner.model(), options.sparsity, result);
  }
  const data::Batch batch = random_images(rank, spec);
  const auto timed_step = [&] {
    const std::optional<LaunchCounts> before = launch_counts_of(runtime.device());
    const Stopwatch watch;
    if (options.forward_only) {
      run_forward(rank, learner.model(), batch);
    } else {
      learner.step(batch, *options.lr, RandomKey(options.seed).with(learner.steps()));
    }
    runtime.synchronize();
    const double seconds = watch.seconds();
    if (const std::optional<LaunchCounts> after = launch_counts_of(runtime.device());
        before && after) {
      result.counts = {after->launches - before->launches,
                       after->kernel_bytes - before->kernel_bytes};
    }
    return seconds;
  };

  for (int64_t step = 0; step < options.warmup; ++step) timed_step();
  const int64_t segments_before = runtime.allocator().segments_requested();
  const int64_t faults_before = process_usage().ru_minflt;
  std::ranges::generate(result.step_seconds, timed_step);
  const rusage usage = process_usage();
  result.system_allocations = runtime.allocator().segments_requested() - segments_before;
  result.page_faults = usage.ru_minflt - faults_before;
  result.peak_resident_bytes = peak_resident_bytes();
  result.reserved_bytes = runtime.ledger().balance()[Resource::kReservedBytes];
  learner.finish_trace();
  result.work = work_of_step(learner.model(), options, task);
  return result;
}

void report(const Rank& rank, const Measurement& result) {
  const Options& options = rank.options;
  const std::string device = rank.runtime.device().name();
  const double seconds = median(result.step_seconds);
  const double rate = static_cast<double>(options.batch_size) / seconds;
  const StepWork& work = result.work;
  if (options.json) {
    JsonObject object;
    for (const char* name : {"model", "ranks", "threads", "precision"}) {
      object.set(name, find_option(name)->get(options));
    }
    if (result.counts) {
      object.set("launches", result.counts->launches)
          .set("kernel_bytes", result.counts->kernel_bytes);
    }
    rank.console.print(
        object.set("image_size", *options.image_size)
            .set("batch_size", options.batch_size)
            .set("forward_only", options.forward_only)
            .set("sparsity", nn::Density{work.remaining_weights, work.weights}.sparsity())
            .set("weights", work.weights)
            .set("remaining_weights", work.remaining_weights)
            .set("unprunable_values", work.unprunable_values)
            .set("buffer_values", work.buffer_values)
            .set("dense_flops", work.dense_flops)
            .set("remaining_flops", work.remaining_flops)
            .set("version", kVersion)
            .set("device", device)
            .set("images_per_second", rate)
            .set("step_seconds", result.step_seconds)
            .set("peak_resident_bytes", result.peak_resident_bytes)
            .set("reserved_bytes", result.reserved_bytes)
            .set("steady_state_system_allocations", result.system_allocations)
            .set("steady_state_page_faults", result.page_faults)
            .set("mask_seconds", result.mask_seconds)
            .set("mask_extra_bytes", result.mask_extra_bytes)
            .one_line());
    return;
  }
  const auto [fastest, slowest] = std::ranges::minmax(result.step_seconds);
  const auto milliseconds = [](double time) { return fmt::format("{:.1f}", 1000 * time); };
  rank.console.print(describe_job(options, device));
  rank.console.print(aligned_table(
      {{"model", "image", "images/s", "median ms", "fastest", "slowest", "peak resident",
        "new allocations"},
       {options.model, fmt::format("{} px", *options.image_size),
        fmt::format("{:.{}f}", rate, rate < 1 ? 3 : 1), milliseconds(seconds),
        milliseconds(fastest), milliseconds(slowest), readable_bytes(result.peak_resident_bytes),
        std::to_string(result.system_allocations)}}));
  if (result.counts) {
    rank.console.print(fmt::format("A step has {} launches, and our own kernels move {}.",
                                   with_commas(result.counts->launches),
                                   readable_bytes(result.counts->kernel_bytes)));
  }
  if (work.remaining_weights < work.weights) {
    rank.console.print(
        fmt::format("{} of {} weights remain, and {:.3f} of the step's {:.3f} GFLOP.",
                    with_commas(work.remaining_weights), with_commas(work.weights),
                    work.remaining_flops / 1e9, work.dense_flops / 1e9));
  }
  if (options.sparsity == 0) return;
  rank.console.print(fmt::format("Choosing the masks took {} ms, and raised the memory by {}.",
                                 milliseconds(result.mask_seconds),
                                 readable_bytes(result.mask_extra_bytes)));
}

}  // namespace

int bench_step_command(const Invocation& invocation, Options options) {
  if (options.forward_only && (options.capture || options.trace)) {
    refuse_fmt("--forward-only: evaluation is neither captured nor traced. Leave out {}",
               options.capture ? "--capture." : "--trace.");
  }
  const nn::ModelSpec spec = bench_spec(options, invocation.extensions);
  options.image_size = spec.height;
  const Workload task = classifier(options, spec, invocation.extensions);
  check_model(options, task);
  return run_on_ranks(invocation, options, [&](const Rank& rank) {
    require_same_inputs_on_all_ranks(rank, digests_of_inputs(options));
    report(rank, measure(rank, spec, task));
  });
}

}  // namespace coppice::app
