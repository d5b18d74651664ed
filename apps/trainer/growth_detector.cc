#include "apps/trainer/growth_detector.h"

#include <algorithm>
#include <numeric>

#include "base/text.h"

namespace coppice::app {
namespace {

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
