#include <algorithm>
#include <cmath>

#include "apps/api/version.h"
#include "apps/cli/console.h"
#include "apps/cli/option_table.h"
#include "apps/cli/options.h"
#include "apps/commands/commands.h"
#include "apps/job/job.h"
#include "apps/run/json.h"
#include "apps/run/rank.h"
#include "base/text.h"

namespace coppice::app {
namespace {

constexpr int kBatches = 7;
constexpr double kBatchSeconds = 0.02;
constexpr int64_t kMostCalls = 4096;

// For one call, on the slowest rank.
double time_calls(const Rank& rank, const Tensor& tensor, int64_t calls) {
  rank.group.barrier();
  const Stopwatch watch;
  for (int64_t call = 0; call < calls; ++call) rank.group.all_reduce(tensor);
  rank.runtime.synchronize();
  const Tensor own = Tensor::full(rank.runtime, {}, watch.seconds(), {DType::kFloat64});
  return std::ranges::max(rank.group.all_gather(own).to_vector<double>()) /
         static_cast<double>(calls);
}

// A fast wrong answer is no result. This call is also the warm-up.
void check_sum(const Rank& rank, const Tensor& tensor) {
  tensor.fill(rank.group.rank() + 1);
  rank.group.all_reduce(tensor);
  const int expected = rank.group.size() * (rank.group.size() + 1) / 2;
  if (std::ranges::count(tensor.to_vector<float>(), expected) != tensor.count()) {
    fail_fmt("bench allreduce: the sum of {} bytes is wrong on rank {}. Run `doctor`.",
             tensor.bytes(), rank.group.rank());
  }
}

double median_seconds(const Rank& rank, int64_t bytes) {
  const Tensor tensor = Tensor::empty(rank.runtime, {bytes / size_of(DType::kFloat32)});
  check_sum(rank, tensor);
  tensor.fill(0);  // Anything else would grow without bound.
  int64_t calls = 1;
  while (calls < kMostCalls &&
         time_calls(rank, tensor, calls) * static_cast<double>(calls) < kBatchSeconds) {
    calls *= 2;
  }
  std::vector<double> seconds(kBatches);
  for (double& batch : seconds) batch = time_calls(rank, tensor, calls);
  std::ranges::sort(seconds);
  return seconds[kBatches / 2];
}

void measure(const Rank& rank) {
  const Options& options = rank.options;
  const double ranks = rank.group.size();
  std::vector<double> times;
  std::vector<std::vector<std::string>> rows = {{"size", "microseconds", "GB/s", "bus GB/s"}};
  for (const double bytes : options.sizes) {
    const double seconds = times.emplace_back(median_seconds(rank, std::llround(bytes)));
    const double rate = bytes / seconds / 1e9;
    rows.push_back({readable_bytes(std::llround(bytes)), fmt::format("{:.1f}", seconds * 1e6),
                    fmt::format("{:.3f}", rate),
                    fmt::format("{:.3f}", rate * 2 * (ranks - 1) / ranks)});
  }
  const std::string device = rank.runtime.device().name();
  if (!options.json) {
    rank.console.print(fmt::format("all-reduce of fp32 on {} ranks of {}{}", *options.ranks, device,
                                   options.link.empty() ? "" : ", slowed to " + options.link));
    return rank.console.print(aligned_table(rows));
  }
  JsonObject object;
  for (const char* name : {"ranks", "transport", "collectives", "link"}) {
    object.set(name, find_option(name)->get(options));
  }
  object.set("version", kVersion).set("device", device);
  rank.console.print(object.set("bytes", options.sizes).set("seconds", times).one_line());
}

}  // namespace

int bench_allreduce_command(const Invocation& invocation, Options options) {
  if (options.sizes.empty()) {
    for (int bytes = 4 << 10; bytes <= 256 << 20; bytes *= 4) options.sizes.push_back(bytes);
  }
  for (const double bytes : options.sizes) {
    if (std::fmod(bytes, 4) == 0) continue;
    refuse_fmt("--sizes: {} bytes are not a whole number of floats. Give a multiple of 4.", bytes);
  }
  return run_on_ranks(invocation, options, measure);
}

}  // namespace coppice::app
