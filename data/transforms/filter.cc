#include "data/transforms/filter.h"

#include <algorithm>
#include <cmath>

#include "base/text.h"

namespace coppice::data {
namespace {

constexpr int32_t kOne = 1 << kWeightBits;

double triangle(double distance) { return std::max(1 - distance, 0.0); }

// Keys's cubic, with a = -1/2.
double cubic(double distance) {
  if (distance < 1) return (1.5 * distance - 2.5) * distance * distance + 1;
  return distance < 2 ? (((distance - 5) * distance + 8) * distance - 4) * -0.5 : 0;
}

}  // namespace

Filter::Filter(Interpolation interpolation, const Stretch& stretch, Range window) {
  const bool is_in_source = stretch.length > 0 && stretch.begin >= 0 &&
                            stretch.begin < static_cast<double>(stretch.source_size) &&
                            stretch.begin + stretch.length < stretch.source_size + 0.001;
  if (!is_in_source || window.begin < 0 || window.size() < 1 || window.end > stretch.output_size) {
    fail_fmt("Filter: cannot make pixels {} to {} of {} from {} at {} of {}", window.begin,
             window.end, stretch.output_size, stretch.length, stretch.begin, stretch.source_size);
  }
  taps_.reserve(window.size());
  if (interpolation == Interpolation::kNearest) {
    add_nearest(stretch, window);
  } else {
    add_blends(interpolation, stretch, window);
  }
  source_ = {taps_.front().first, taps_.back().first + taps_.back().count};
}

void Filter::add_nearest(const Stretch& stretch, Range window) {
  const double step = stretch.length / static_cast<double>(stretch.output_size);
  weights_.push_back(kOne);
  // Steps are added up, as in Pillow, so that a centre on a pixel's edge falls to the same side.
  double centre = stretch.begin + step / 2;
  for (int64_t output = 0; output < window.end; ++output, centre += step) {
    if (output < window.begin) continue;
    taps_.push_back({std::min(static_cast<int64_t>(centre), stretch.source_size - 1), 0, 1});
  }
}

void Filter::add_blends(Interpolation interpolation, const Stretch& stretch, Range window) {
  const bool is_cubic = interpolation == Interpolation::kBicubic;
  const double step = stretch.length / static_cast<double>(stretch.output_size);
  const double widening = std::max(step, 1.0);
  const double narrowing = 1 / widening;
  const double reach = (is_cubic ? 2 : 1) * widening;
  std::vector<double> exact(2 * static_cast<size_t>(reach) + 3);
  weights_.reserve(exact.size() * window.size());
  const auto nearest_edge = [&](double at) {
    return std::clamp<int64_t>(static_cast<int64_t>(std::floor(at + 0.5)), 0, stretch.source_size);
  };
  for (int64_t output = window.begin; output < window.end; ++output) {
    const double centre = stretch.begin + (static_cast<double>(output) + 0.5) * step;
    const int64_t first = nearest_edge(centre - reach);
    const int64_t count = nearest_edge(centre + reach) - first;
    double total = 0;
    for (int64_t i = 0; i < count; ++i) {
      const double distance = std::abs((static_cast<double>(first + i) - centre + 0.5) * narrowing);
      total += exact[i] = is_cubic ? cubic(distance) : triangle(distance);
    }
    taps_.push_back({first, std::ssize(weights_), count});
    for (int64_t i = 0; i < count; ++i) {
      const double weight = exact[i] / total * kOne;
      weights_.push_back(static_cast<int32_t>(weight + std::copysign(0.5, weight)));
    }
  }
}

void Filter::mirror() { std::ranges::reverse(taps_); }

}  // namespace coppice::data
