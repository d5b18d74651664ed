#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>

#include "apps/commands/bench_masks.h"
#include "apps/commands/bench_model.h"
#include "apps/commands/commands.h"
#include "apps/commands/machine.h"
#include "apps/commands/random_shard.h"
#include "apps/output/json_object.h"
#include "apps/trainer/catalog.h"
#include "apps/trainer/identity.h"
#include "apps/trainer/learner.h"
#include "apps/trainer/stopwatch.h"
#include "apps/version.h"
#include "autograd/modes.h"
#include "base/text.h"
#include "nn/prune/criteria.h"
#include "nn/prune/masks.h"
#include "nn/prune/prune.h"
#include "tensor/allocator.h"

namespace coppice::app {
namespace {

struct Measurement {
  std::vector<double> step_seconds;
  // Over the timed steps, in the leading rank.
  int64_t system_allocations = 0;
  int64_t page_faults = 0;
  int64_t peak_resident_bytes = 0;
  int64_t reserved_bytes = 0;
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
      std::max<int64_t>(0, process_usage().ru_maxrss * 1024 - pages * sysconf(_SC_PAGESIZE));
}

void evaluate(const Rank& rank, nn::Module& model, const Shard& shard) {
  const NoGrad no_grad(rank.runtime);
  const Autocast autocast(rank.runtime, rank.precision());
  model.eval();
  model(shard.images);
}

Measurement measure(const Rank& rank, const nn::ModelSpec& spec, const Extensions& extensions) {
  const Options& options = rank.options;
  Runtime& runtime = rank.runtime;
  Learner learner(rank, make_model(runtime, options, spec, extensions), spec);
  Measurement result{.step_seconds = std::vector<double>(options.steps)};
  if (options.sparsity > 0) {
    if (options.weights.empty()) {
      imitate_trained_weights(learner.model(), RandomKey(options.seed).with("trained"));
      runtime.allocator().release_free_segments();
    }
    measure_pruning(learner.model(), options.sparsity, result);
  }
  const Shard shard = random_shard(rank, spec);
  const auto timed_step = [&] {
    const Stopwatch watch;
    if (options.forward_only) {
      evaluate(rank, learner.model(), shard);
    } else {
      learner.step(shard, *options.lr, RandomKey(options.seed).with(learner.steps()), 0);
    }
    runtime.synchronize();
    return watch.seconds();
  };

  for (int64_t step = 0; step < options.warmup; ++step) timed_step();
  const int64_t segments_before = runtime.allocator().segments_requested();
  const int64_t faults_before = process_usage().ru_minflt;
  std::ranges::generate(result.step_seconds, timed_step);
  const rusage usage = process_usage();
  result.system_allocations = runtime.allocator().segments_requested() - segments_before;
  result.page_faults = usage.ru_minflt - faults_before;
  result.peak_resident_bytes = usage.ru_maxrss * 1024;
  result.reserved_bytes = runtime.ledger().balance()[Resource::kReservedBytes];
  learner.finish_trace();
  result.work = work_of_step(learner.model(), options, spec, extensions);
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
  check_model(options, spec, invocation.extensions);
  return run_on_ranks(invocation, options, [&](const Rank& rank) {
    require_same_inputs_on_all_ranks(rank, digests_of_inputs(options));
    report(rank, measure(rank, spec, invocation.extensions));
  });
}

}  // namespace coppice::app
