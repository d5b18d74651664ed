#include "apps/monitor/trends.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "base/text.h"

namespace coppice::app {
namespace {

constexpr size_t kRecentStretches = 7;
constexpr size_t kMostEarlyStretches = 128;
constexpr double kNotableRatio = 4.0 / 3;

dist::StepTime median_of(std::vector<dist::StepTime> times) {
  std::ranges::sort(times, {}, &dist::StepTime::total);
  return times[times.size() / 2];
}

const char* advice_on(const dist::StepTime& before, const dist::StepTime& now) {
  const double data = now.data - before.data;
  const double compute = now.compute - before.compute;
  const double communication = now.communication - before.communication;
  if (data >= std::max(compute, communication)) {
    return "Data has slowed most: look at the disk, or raise --workers.";
  }
  if (compute >= communication) {
    return "Compute has slowed most: look for other load, throttling or swapping.";
  }
  return "Communication has slowed most: another rank has slowed, or the network.";
}

using Samples = std::deque<dist::MemorySample>;

constexpr int64_t kStretches = 8;
constexpr int64_t kLeastGrowth = int64_t{16} << 20;

int64_t host_bytes(const dist::MemorySample& sample) { return sample.resident; }
// A GPU's tensors are not in the host's memory.
int64_t tensor_bytes(const dist::MemorySample& sample) {
  return std::accumulate(std::begin(sample.tensors), std::end(sample.tensors), int64_t{0});
}

// The growth in all, if every stretch had a fair share of it, and otherwise 0.
int64_t steady_growth(const Samples& samples, int64_t (*bytes)(const dist::MemorySample&)) {
  const int64_t growth = bytes(samples.back()) - bytes(samples.front());
  for (size_t i = 1; i < samples.size(); ++i) {
    if (bytes(samples[i]) - bytes(samples[i - 1]) < growth / (4 * kStretches)) return 0;
  }
  return growth >= kLeastGrowth ? growth : 0;
}

std::optional<std::string> warning_on(const Samples& samples, int64_t steps, int64_t limit) {
  const int64_t of_host = steady_growth(samples, host_bytes);
  const int64_t of_tensors = steady_growth(samples, tensor_bytes);
  if (of_host == 0 && of_tensors == 0) return std::nullopt;
  std::string text = fmt::format("memory has grown by {} a step for {} steps, to {}. ",
                                 readable_bytes(std::max(of_host, of_tensors) / steps),
                                 with_commas(steps), samples.back().text());
  if (const int64_t room = limit - samples.back().resident; of_host > 0 && room > 0) {
    text += fmt::format("It will reach the limit of {} within {} steps. ", readable_bytes(limit),
                        with_commas(room / std::max<int64_t>(of_host / steps, 1) + 1));
  }
  return text + (of_tensors > 0 ? "Does the model keep a tensor from each step?"
                                : "Tensors are not the cause: look at your data set and model.");
}

}  // namespace

double SlowdownDetector::stretch_seconds() const { return std::clamp(seconds_ / 100, 0.2, 60.0); }

std::optional<std::string> SlowdownDetector::add(const dist::StepTime& mean, double seconds) {
  seconds_ += seconds;
  recent_.push_back(mean);
  if (recent_.size() <= kRecentStretches) return std::nullopt;
  if (early_.size() < kMostEarlyStretches) early_.push_back(recent_.front());
  recent_.pop_front();
  if (early_.size() < kRecentStretches) return std::nullopt;

  // The first half only, or a steady creep would drag its own yardstick along.
  const dist::StepTime before =
      median_of({early_.begin(), early_.begin() + std::ssize(early_) / 2});
  const double yardstick = std::max(before.total(), warned_at_);
  const auto is_slow = [&](const dist::StepTime& time) {
    return time.total() > kNotableRatio * yardstick;
  };
  if (!std::ranges::all_of(recent_, is_slow)) return std::nullopt;
  const dist::StepTime now = median_of({recent_.begin(), recent_.end()});
  warned_at_ = now.total();
  return fmt::format("steps have slowed from {} to {}. {}", before, now, advice_on(before, now));
}

std::optional<std::string> StarvationDetector::add(double seconds, double waited, int64_t workers) {
  constexpr double kStretchSeconds = 20;
  constexpr double kNotableShare = 0.2;
  seconds_ += seconds;
  waited_ += waited;
  if (has_warned_ || seconds_ < kStretchSeconds) return std::nullopt;
  const double share = std::exchange(waited_, 0) / std::exchange(seconds_, 0);
  if (share < kNotableShare) return std::nullopt;
  has_warned_ = true;
  // The share is the host's. The GPU may have been at work for most of it.
  return fmt::format(
      "the loader cannot keep up with the GPU: with --workers {}, it sets the pace. Give each rank "
      "more cores and workers, or use 'pack' to make the data cheaper to read.",
      workers);
}

std::optional<std::string> GrowthDetector::add(const dist::MemorySample& sample, int64_t limit) {
  ++count_;
  std::optional<std::string> warning;
  int64_t stride = 1;
  for (Samples& samples : scales_) {
    if (count_ % stride != 0) break;
    samples.push_back(sample);
    if (std::ssize(samples) > kStretches + 1) samples.pop_front();
    if (!warning && count_ >= quiet_until_ && std::ssize(samples) > kStretches) {
      warning = warning_on(samples, kStretches * stride * kStepsPerSample, limit);
    }
    stride *= 8;
  }
  if (warning) quiet_until_ = 4 * count_;
  return warning;
}

}  // namespace coppice::app
