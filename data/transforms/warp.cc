#include "data/transforms/warp.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>

namespace coppice::data {
namespace {

void warp_nearest(const ImageView& input, const Affine& map, const Picture& output) {
  // Pillow walks in fixed point, which decides the side of a point on a pixel's edge.
  constexpr int kBits = 16;
  const auto fixed = [](double value) {
    return static_cast<int64_t>(std::floor(value * (1 << kBits) + 0.5));
  };
  for (int64_t y = 0; y < output.height; ++y) {
    int64_t at_x = fixed(map.x0 + map.xx / 2 + map.xy / 2) + y * fixed(map.xy);
    int64_t at_y = fixed(map.y0 + map.yx / 2 + map.yy / 2) + y * fixed(map.yy);
    for (int64_t x = 0; x < output.width; ++x, at_x += fixed(map.xx), at_y += fixed(map.yx)) {
      const int64_t column = at_x >> kBits;
      const int64_t row = at_y >> kBits;
      if (column < 0 || column >= input.width || row < 0 || row >= input.height) continue;
      std::copy_n(input.row(row) + column * input.channels, input.channels,
                  output.row(y) + x * input.channels);
    }
  }
}

// `t` runs from 0 to 1 between the two middle values.
double interpolate(const std::array<double, 2>& v, double t) { return v[0] + (v[1] - v[0]) * t; }
double interpolate(const std::array<double, 4>& v, double t) {
  const double cube = -v[0] + v[1] - v[2] + v[3];
  const double square = 2 * (v[0] - v[1]) + v[2] - v[3];
  return v[1] + t * (v[2] - v[0] + t * (square + t * cube));
}

// The pixels around a point of an axis, with the edge's repeated.
template <int kCount>
struct Neighbours {
  Neighbours(double point, int64_t size) {
    const int64_t before = static_cast<int64_t>(point + 1.5) - 2;  // The point is not negative.
    fraction = point - 0.5 - static_cast<double>(before);
    for (int i = 0; i < kCount; ++i) {
      at[i] = std::clamp<int64_t>(before + i + 1 - kCount / 2, 0, size - 1);
    }
  }

  std::array<int64_t, kCount> at;
  double fraction;
};

template <int kCount>
void sample_at(const ImageView& input, double x, double y, uint8_t* pixel) {
  const Neighbours<kCount> columns(x, input.width);
  const Neighbours<kCount> rows(y, input.height);
  for (int64_t channel = 0; channel < input.channels; ++channel) {
    std::array<double, kCount> down;
    for (int i = 0; i < kCount; ++i) {
      const uint8_t* row = input.row(rows.at[i]) + channel;
      std::array<double, kCount> across;
      for (int j = 0; j < kCount; ++j) across[j] = row[columns.at[j] * input.channels];
      down[i] = interpolate(across, columns.fraction);
    }
    pixel[channel] = std::clamp(static_cast<int>(interpolate(down, rows.fraction)), 0, 255);
  }
}

template <int kCount>
void warp_smoothly(const ImageView input, const Affine map, const Picture output) {
  const auto width = static_cast<double>(input.width);
  const auto height = static_cast<double>(input.height);
  for (int64_t row = 0; row < output.height; ++row) {
    for (int64_t column = 0; column < output.width; ++column) {
      const double centre_x = static_cast<double>(column) + 0.5;
      const double centre_y = static_cast<double>(row) + 0.5;
      const double x = map.xx * centre_x + map.xy * centre_y + map.x0;
      const double y = map.yx * centre_x + map.yy * centre_y + map.y0;
      if (x < 0 || x >= width || y < 0 || y >= height) continue;
      sample_at<kCount>(input, x, y, output.row(row) + column * output.channels);
    }
  }
}

}  // namespace

Affine rotation(double degrees, ImageSize size) {
  const double turned = degrees < 0 ? degrees + 360 : degrees;
  const double radians = turned * (std::numbers::pi / 180);
  // Rounded, so that a right angle moves whole pixels.
  const double cosine = std::round(std::cos(radians) * 1e15) / 1e15;
  const double sine = std::round(std::sin(radians) * 1e15) / 1e15;
  const double x = static_cast<double>(size.width) / 2;
  const double y = static_cast<double>(size.height) / 2;
  return {cosine, -sine, sine * y - cosine * x + x, sine, cosine, -sine * x - cosine * y + y};
}

void warp(const ImageView& input, const Affine& map, Interpolation interpolation,
          const Picture& output) {
  std::ranges::fill(output.bytes(), 0);
  switch (interpolation) {
    case Interpolation::kNearest: return warp_nearest(input, map, output);
    case Interpolation::kBilinear: return warp_smoothly<2>(input, map, output);
    case Interpolation::kBicubic: return warp_smoothly<4>(input, map, output);
  }
}

void shift(const ImageView& input, int64_t top, int64_t left, const Picture& output) {
  std::ranges::fill(output.bytes(), 0);
  const int64_t kept = input.width - std::abs(left);
  if (kept <= 0) return;
  for (int64_t y = std::max<int64_t>(-top, 0); y < input.height - std::max<int64_t>(top, 0); ++y) {
    std::copy_n(input.row(y + top) + std::max<int64_t>(left, 0) * input.channels,
                kept * input.channels,
                output.row(y) + std::max<int64_t>(-left, 0) * input.channels);
  }
}

void flip(const Picture& picture) {
  const int64_t channels = picture.channels;
  for (int64_t y = 0; y < picture.height; ++y) {
    uint8_t* left = picture.row(y);
    for (uint8_t* right = picture.row(y + 1) - channels; left < right; right -= channels) {
      std::swap_ranges(right, right + channels, left);
      left += channels;
    }
  }
}

}  // namespace coppice::data
