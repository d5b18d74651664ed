#include "nn/optim/schedule.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "base/text.h"

namespace coppice::nn {
namespace {

double fraction(int64_t part, int64_t whole) {
  return static_cast<double>(part) / static_cast<double>(whole);
}

double along_cosine(double from, double to, double progress) {
  return to + (from - to) * (1 + std::cos(std::numbers::pi * progress)) / 2;
}

double triangular(double peak, double last, int64_t step, int64_t steps) {
  const int64_t rise = steps / 5;
  if (step < rise) return std::lerp(peak / 5, peak, fraction(step, rise));
  return std::lerp(peak, last, fraction(step - rise, steps - rise));
}

double one_cycle(double peak, int64_t step, int64_t steps) {
  const double first = peak / 25;
  const double top = 0.3 * static_cast<double>(steps) - 1;
  const auto now = static_cast<double>(step);
  if (now < top) return along_cosine(first, peak, now / top);
  return along_cosine(peak, first / 1e4, (now - top) / (static_cast<double>(steps - 1) - top));
}

}  // namespace

double cosine_schedule(double base_rate, int64_t step, int64_t total_steps) {
  if (step < 0 || total_steps < 1) {
    fail_fmt("cosine_schedule: there is no step {} of {}", step, total_steps);
  }
  return step >= total_steps ? 0 : along_cosine(base_rate, 0, fraction(step, total_steps));
}

double Schedule::rate_at(int64_t step) const {
  if (step < 0 || step >= epochs * steps_per_epoch || step_epochs < 1) {
    fail_fmt("Schedule: there is no step {} in {} epochs of {}, or step_epochs is below 1", step,
             epochs, steps_per_epoch);
  }
  const int64_t epoch = step / steps_per_epoch;
  // Time is counted in ticks: epochs or steps.
  const int64_t ticks_per_epoch = by_epoch ? 1 : steps_per_epoch;
  const int64_t warmup = warmup_epochs * ticks_per_epoch;
  const int64_t now = by_epoch ? epoch : step;
  if (now < warmup) {
    return base_rate * std::lerp(warmup_factor, 1.0, warmup_rises ? fraction(now, warmup) : 0);
  }
  const int64_t tick = now - warmup;
  const int64_t ticks = epochs * ticks_per_epoch - warmup;
  const auto after_cuts = [&](int64_t cuts) { return base_rate * std::pow(gamma, cuts); };
  switch (shape) {
    case Shape::kCosine: return along_cosine(base_rate, least_rate, fraction(tick, ticks));
    case Shape::kStep: return after_cuts((epoch - warmup_epochs) / step_epochs);
    case Shape::kMultiStep:
      return after_cuts(std::ranges::count_if(milestones, [&](int64_t at) { return at <= epoch; }));
    case Shape::kTriangular: return triangular(base_rate, least_rate, tick, ticks);
    case Shape::kOneCycle: return one_cycle(base_rate, tick, ticks);
    case Shape::kConstant: break;
  }
  return base_rate;
}

}  // namespace coppice::nn
