#include "apps/report/axis_layout.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "base/text.h"

namespace coppice::app {
namespace {

std::string tick_label(double value, double step) {
  // The loss of a run that diverged may have 38 digits.
  if (std::abs(value) >= 1e7) {
    return fmt::format("{:.4g}", value);
  }
  return fmt::format("{:.{}f}", value,
                     std::max(0, static_cast<int>(std::ceil(-std::log10(step) - 1e-9))));
}

}  // namespace

AxisLayout::AxisLayout(const Axis& axis, const std::vector<double>& values, double first_place,
                       double last_place)
    : is_log_(axis.scale == Scale::kLogFalling),
      first_place_(first_place),
      last_place_(last_place) {
  std::vector<double> shown;
  for (const double value : values) {
    if (shows(value)) shown.push_back(is_log_ ? std::log10(value) : value);
  }
  if (axis.scale == Scale::kFromZero) shown.push_back(0);
  if (!shown.empty()) {
    low_ = std::ranges::min(shown);
    high_ = std::ranges::max(shown);
  }
  const double span = high_ - low_;
  const double size = std::max({1.0, high_, -low_});
  const double margin = span > 1e-9 * size ? span * 0.04 : std::max(0.5, size * 0.005);
  if (axis.scale != Scale::kFromZero) low_ -= margin;
  high_ += margin;
  if (is_log_) {
    std::swap(first_place_, last_place_);
    mark_decades();
  } else if (axis.scale == Scale::kNames) {
    mark_names(axis.names);
  } else {
    mark_even_steps(axis.scale == Scale::kWhole ? 1 : 0);
  }
}

double AxisLayout::place(double value) const {
  const double share = ((is_log_ ? std::log10(value) : value) - low_) / (high_ - low_);
  return first_place_ + share * (last_place_ - first_place_);
}

void AxisLayout::mark_even_steps(double least_step) {
  const double low = is_log_ ? std::pow(10, low_) : low_;
  const double high = is_log_ ? std::pow(10, high_) : high_;
  const double rough = std::max((high - low) / 9, least_step);
  const double decade = std::pow(10, std::floor(std::log10(rough)));
  double step = 10 * decade;
  for (const double factor : {5, 2, 1}) {
    if (factor * decade >= rough) step = factor * decade;
  }
  for (int64_t i = std::llround(std::ceil(low / step)); static_cast<double>(i) * step <= high;
       ++i) {
    const double value = static_cast<double>(i) * step;
    ticks_.push_back({value, tick_label(value, step)});
  }
}

void AxisLayout::mark_decades() {
  if (high_ - low_ < 0.8) return mark_even_steps(0);
  for (auto power = static_cast<int>(std::floor(low_)); power <= high_; ++power) {
    const double decade = std::pow(10, power);
    for (const double factor : {1, 2, 5}) {
      const double place = power + std::log10(factor);
      if (place < low_ || place > high_ || (factor > 1 && high_ - low_ > 4)) continue;
      ticks_.push_back({factor * decade, tick_label(factor * decade, decade)});
    }
  }
}

void AxisLayout::mark_names(const std::vector<std::string>& names) {
  constexpr size_t kMostLabels = 40;
  for (size_t i = 0; i < names.size(); i += (names.size() + kMostLabels - 1) / kMostLabels) {
    ticks_.push_back({static_cast<double>(i), names[i]});
  }
}

}  // namespace coppice::app
