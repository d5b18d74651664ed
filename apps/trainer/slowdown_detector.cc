#include "apps/trainer/slowdown_detector.h"

#include <algorithm>
#include <cmath>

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

}  // namespace coppice::app
