#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>

#include "apps/commands/commands.h"
#include "apps/commands/machine.h"
#include "apps/commands/random_shard.h"
#include "apps/output/json_object.h"
#include "apps/trainer/catalog.h"
#include "apps/trainer/learner.h"
#include "apps/trainer/stopwatch.h"
#include "apps/version.h"
#include "base/text.h"
#include "nn/prune/prune.h"
#include "tensor/allocator.h"

namespace coppice::app {
namespace {

constexpr int64_t kDefaultImageSize = 32;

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
};

// The classes of ImageNet for the models designed for it, and otherwise those of CIFAR-10.
nn::ModelSpec spec_for(const Options& options) {
  const bool is_for_imagenet = options.model == "resnet18" || options.model == "resnet50" ||
                               (options.model.starts_with("vit_") && options.model != "vit_mini_4");
  return {3, *options.image_size, *options.image_size, is_for_imagenet ? 1000 : 10};
}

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
  nn::prune_by_magnitude(model, sparsity);
  result.mask_seconds = watch.seconds();
  result.mask_extra_bytes =
      std::max<int64_t>(0, process_usage().ru_maxrss * 1024 - pages * sysconf(_SC_PAGESIZE));
}

Measurement measure(const Rank& rank, const Extensions& extensions) {
  const Options& options = rank.options;
  Runtime& runtime = rank.runtime;
  const nn::ModelSpec spec = spec_for(options);
  Learner learner(rank, make_model(runtime, options, spec, extensions), spec);
  Measurement result{.step_seconds = std::vector<double>(options.steps)};
  if (options.sparsity > 0) measure_pruning(learner.model(), options.sparsity, result);
  const Shard shard = random_shard(rank, spec);
  const auto timed_step = [&] {
    const Stopwatch watch;
    learner.step(shard, *options.lr, RandomKey(options.seed).with(learner.steps()), 0);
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
  return result;
}

void report(const Rank& rank, const Measurement& result) {
  const Options& options = rank.options;
  const std::string device = rank.runtime.device().name();
  const double seconds = median(result.step_seconds);
  const double rate = static_cast<double>(options.batch_size) / seconds;
  if (options.json) {
    JsonObject object;
    for (const char* name : {"model", "ranks", "threads", "precision", "sparsity"}) {
      object.set(name, find_option(name)->get(options));
    }
    rank.console.print(object.set("image_size", *options.image_size)
                           .set("batch_size", options.batch_size)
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
  const auto milliseconds = [](double time) { return fixed_point(1000 * time, 1); };
  rank.console.print(describe_job(options, device));
  rank.console.print(aligned_table(
      {{"model", "image", "images/s", "median ms", "fastest", "slowest", "peak resident",
        "new allocations"},
       {options.model, concat_text(*options.image_size, " px"), fixed_point(rate, 1),
        milliseconds(seconds), milliseconds(fastest), milliseconds(slowest),
        readable_bytes(result.peak_resident_bytes), std::to_string(result.system_allocations)}}));
  if (options.sparsity == 0) return;
  rank.console.print(concat_text("Choosing the masks took ", milliseconds(result.mask_seconds),
                                 " ms, and raised the memory by ",
                                 readable_bytes(result.mask_extra_bytes), '.'));
}

}  // namespace

int bench_step_command(const Invocation& invocation, Options options) {
  if (!options.image_size) options.image_size = kDefaultImageSize;
  check_model(options, spec_for(options), invocation.extensions);
  return run_on_ranks(invocation, options, [&](const Rank& rank) {
    report(rank, measure(rank, invocation.extensions));
  });
}

}  // namespace coppice::app
