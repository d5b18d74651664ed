#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>

#include "apps/api/version.h"
#include "apps/cli/console.h"
#include "apps/cli/option_table.h"
#include "apps/cli/options.h"
#include "apps/commands/commands.h"
#include "apps/job/job.h"
#include "apps/run/json.h"
#include "apps/run/rank.h"
#include "apps/tasks/classification.h"
#include "apps/train/devices.h"
#include "apps/train/loaders.h"
#include "base/text.h"

namespace coppice::app {
namespace {

// So that all of ImageNet is not read just to time it.
constexpr int64_t kDefaultImages = 10'000;

// One entry for each epoch.
struct Measurements {
  std::vector<double> seconds;
  std::vector<double> cpu_seconds;
  std::vector<double> private_bytes;
};

double process_cpu_seconds() {
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  return static_cast<double>(usage.ru_utime.tv_sec + usage.ru_stime.tv_sec) +
         static_cast<double>(usage.ru_utime.tv_usec + usage.ru_stime.tv_usec) / 1e6;
}

// Resident memory, less mapped files such as a pack, which the kernel takes back at need.
int64_t private_bytes() {
  int64_t mapped = 0;
  int64_t resident = 0;
  int64_t of_files = 0;
  std::ifstream("/proc/self/statm") >> mapped >> resident >> of_files;
  return (resident - of_files) * sysconf(_SC_PAGESIZE);
}

Measurements measure(const Rank& rank, const Classification& task) {
  data::Loader loader = training_loader(rank, task.train);
  Measurements epochs;
  for (int64_t epoch = 0; epoch < rank.options.epochs; ++epoch) {
    const Stopwatch watch;
    const double cpu_before = process_cpu_seconds();
    loader.start(training_plan(rank.options, 0, epoch));
    while (loader.next() != nullptr) continue;
    rank.runtime.synchronize();
    epochs.seconds.push_back(watch.seconds());
    epochs.cpu_seconds.push_back(process_cpu_seconds() - cpu_before);
    epochs.private_bytes.push_back(static_cast<double>(private_bytes()));
    if (!rank.options.json) report_skipped_count(rank, loader, "training");
  }
  return epochs;
}

// The first epoch also fills the page cache and the buffers, so it counts only if it is alone.
double mean_after_first(const std::vector<double>& values) {
  if (values.size() == 1) return values[0];
  double sum = 0;
  for (size_t i = 1; i < values.size(); ++i) sum += values[i];
  return sum / static_cast<double>(values.size() - 1);
}

void print_json(const Rank& rank, const Classification& task, const Measurements& epochs) {
  JsonObject object;
  for (const char* name : {"batch-size", "workers", "prefetch", "augment", "auto-augment"}) {
    std::string key = name;
    std::ranges::replace(key, '-', '_');
    object.set(key, find_option(name)->get(rank.options));
  }
  const auto images = static_cast<double>(task.train->size());
  rank.console.print(
      object.set("data", task.splits.description)
          .set("images", task.train->size())
          .set("image_size", task.spec.height)
          .set("version", kVersion)
          .set("device", rank.runtime.device().name())
          .set("images_per_second", images / mean_after_first(epochs.seconds))
          .set("cpu_seconds_per_image", mean_after_first(epochs.cpu_seconds) / images)
          .set("epoch_seconds", epochs.seconds)
          .set("epoch_private_bytes", epochs.private_bytes)
          .one_line());
}

void print_table(const Rank& rank, const Classification& task, const Measurements& epochs) {
  const Options& options = rank.options;
  const auto images = static_cast<double>(task.train->size());
  rank.console.print(fmt::format("{}: {} images at {}x{}; augment {}, batch {}, workers {}",
                                 task.splits.description, with_commas(task.train->size()),
                                 task.spec.height, task.spec.width, *options.augment,
                                 options.batch_size, *options.workers));
  std::vector<std::vector<std::string>> rows = {
      {"epoch", "images/s", "CPU ms an image", "private memory"}};
  for (size_t i = 0; i < epochs.seconds.size(); ++i) {
    rows.push_back({std::to_string(i + 1), fmt::format("{:.1f}", images / epochs.seconds[i]),
                    fmt::format("{:.3f}", 1000 * epochs.cpu_seconds[i] / images),
                    readable_bytes(static_cast<int64_t>(epochs.private_bytes[i]))});
  }
  rank.console.print(aligned_table(rows));
}

}  // namespace

int bench_loader_command(const Invocation& invocation, Options options) {
  options.ranks = 1;
  options.threads.reset();
  resolve_devices(options);
  if (!options.train_limit) options.train_limit = kDefaultImages;
  if (options.image_size) options.train_crop_size = options.image_size;
  const Classification task(options, invocation.extensions);
  return run_on_ranks(invocation, options, [&](const Rank& rank) {
    (options.json ? print_json : print_table)(rank, task, measure(rank, task));
  });
}

}  // namespace coppice::app
