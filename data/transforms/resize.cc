#include "data/transforms/resize.h"

#include <immintrin.h>

#include <algorithm>
#include <array>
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

constexpr int32_t kHalf = 1 << (kWeightBits - 1);

// Where a length is no multiple of a vector loop's step, its last step overlaps the one before.

[[gnu::target("avx2")]] void blend_lines_avx2(Lines<const uint8_t> input,
                                              std::span<const int32_t> weights, uint8_t* output,
                                              int64_t length) {
  constexpr int64_t kStep = 32;
  if (length < kStep) return blend_lines_portable(input, weights, output, length);
  for (int64_t next = 0; next < length; next += kStep) {
    const int64_t x = std::min(next, length - kStep);
    __m256i sums[4];
    for (__m256i& sum : sums) sum = _mm256_set1_epi32(kHalf);
    for (int64_t tap = 0; tap < std::ssize(weights); ++tap) {
      const __m256i weight = _mm256_set1_epi32(weights[tap]);
      for (int64_t i = 0; i < 4; ++i) {
        const __m256i pixels = _mm256_cvtepu8_epi32(_mm_loadu_si64(input.line(tap) + x + 8 * i));
        sums[i] = _mm256_add_epi32(sums[i], _mm256_mullo_epi32(pixels, weight));
      }
    }
    for (__m256i& sum : sums) sum = _mm256_srai_epi32(sum, kWeightBits);
    // Packing clamps. It works within halves of a register, so the order must then be mended.
    const __m256i packed = _mm256_packus_epi16(_mm256_packs_epi32(sums[0], sums[1]),
                                               _mm256_packs_epi32(sums[2], sums[3]));
    _mm256_storeu_si256(
        reinterpret_cast<__m256i*>(output + x),
        _mm256_permutevar8x32_epi32(packed, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7)));
  }
}

constexpr int64_t kTile = 16;

// Interleaving line i with line i + 8 rotates the eight bits of each byte's (line, column) by one.
// Four rounds swap the line with the column. Every x86-64 has these instructions.
void transpose_tile(Lines<const uint8_t> input, Lines<uint8_t> output) {
  __m128i lines[kTile];
  for (int64_t i = 0; i < kTile; ++i) {
    lines[i] = _mm_loadu_si128(reinterpret_cast<const __m128i*>(input.line(i)));
  }
#pragma GCC unroll 4
  for (int round = 0; round < 4; ++round) {
    __m128i mixed[kTile];
    for (int64_t i = 0; i < kTile / 2; ++i) {
      mixed[2 * i] = _mm_unpacklo_epi8(lines[i], lines[i + kTile / 2]);
      mixed[2 * i + 1] = _mm_unpackhi_epi8(lines[i], lines[i + kTile / 2]);
    }
    for (int64_t i = 0; i < kTile; ++i) lines[i] = mixed[i];
  }
  for (int64_t i = 0; i < kTile; ++i) {
    _mm_storeu_si128(reinterpret_cast<__m128i*>(output.line(i)), lines[i]);
  }
}

// Few enough for a strip to stay in the cache, and enough to fill a vector with one channel.
constexpr int64_t kStripRows = 32;

// Blending whole lines vectorises for any number of channels, and blending neighbours along a row
// does not. So each strip of rows is turned on its side, which makes a line of each column.
void resize_width(const ImageView& input, const Filter& columns, const Picture& output,
                  ResizeScratch& scratch, BlendLines blend) {
  const int64_t rows = std::min(kStripRows, input.height);
  const Picture strip = picture_in(scratch.strip, {input.width, rows}, input.channels);
  const Picture resized = picture_in(scratch.resized_strip, {output.width, rows}, input.channels);
  for (int64_t next = 0; next < input.height; next += rows) {
    const int64_t top = std::min(next, input.height - rows);
    transpose_bytes({input.row(top), input.row_bytes}, rows, input.width * input.channels,
                    {strip.pixels, rows});
    for (int64_t x = 0; x < output.width; ++x) {
      blend({strip.row(columns.first(x)), strip.row_bytes()}, columns.weights(x), resized.row(x),
            resized.row_bytes());
    }
    transpose_bytes({resized.pixels, rows}, output.row_bytes(), rows,
                    {output.row(top), output.row_bytes()});
  }
}

}  // namespace

Filter::Filter(Interpolation interpolation, const ResizeAxis& axis, Range window) {
  const bool is_in_source = axis.length > 0 && axis.begin >= 0 &&
                            axis.begin < static_cast<double>(axis.source_size) &&
                            axis.begin + axis.length < axis.source_size + 0.001;
  if (!is_in_source || window.begin < 0 || window.size() < 1 || window.end > axis.output_size) {
    fail_fmt("Filter: cannot make pixels {} to {} of {} from {} at {} of {}", window.begin,
             window.end, axis.output_size, axis.length, axis.begin, axis.source_size);
  }
  taps_.reserve(window.size());
  if (interpolation == Interpolation::kNearest) {
    add_nearest(axis, window);
  } else {
    add_blends(interpolation, axis, window);
  }
  source_ = {taps_.front().first, taps_.back().first + taps_.back().count};
}

void Filter::add_nearest(const ResizeAxis& axis, Range window) {
  const double step = axis.length / static_cast<double>(axis.output_size);
  weights_.push_back(kOne);
  // Steps are added up, as in Pillow, so that a centre on a pixel's edge falls to the same side.
  double centre = axis.begin + step / 2;
  for (int64_t output = 0; output < window.end; ++output, centre += step) {
    if (output < window.begin) continue;
    taps_.push_back({std::min(static_cast<int64_t>(centre), axis.source_size - 1), 0, 1});
  }
}

void Filter::add_blends(Interpolation interpolation, const ResizeAxis& axis, Range window) {
  const bool is_cubic = interpolation == Interpolation::kBicubic;
  const double step = axis.length / static_cast<double>(axis.output_size);
  const double widening = std::max(step, 1.0);
  const double narrowing = 1 / widening;
  const double reach = (is_cubic ? 2 : 1) * widening;
  std::vector<double> exact(2 * static_cast<size_t>(reach) + 3);
  weights_.reserve(exact.size() * window.size());
  const auto nearest_edge = [&](double at) {
    return std::clamp<int64_t>(static_cast<int64_t>(std::floor(at + 0.5)), 0, axis.source_size);
  };
  for (int64_t output = window.begin; output < window.end; ++output) {
    const double centre = axis.begin + (static_cast<double>(output) + 0.5) * step;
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

void blend_lines_portable(Lines<const uint8_t> input, std::span<const int32_t> weights,
                          uint8_t* output, int64_t length) {
  constexpr int64_t kStep = 256;
  std::array<int32_t, kStep> sums;
  for (int64_t x = 0; x < length; x += kStep) {
    const int64_t count = std::min(kStep, length - x);
    sums.fill(kHalf);
    for (int64_t tap = 0; tap < std::ssize(weights); ++tap) {
      for (int64_t i = 0; i < count; ++i) sums[i] += weights[tap] * input.line(tap)[x + i];
    }
    for (int64_t i = 0; i < count; ++i) output[x + i] = std::clamp(sums[i] >> kWeightBits, 0, 255);
  }
}

BlendLines fastest_blend_lines() {
  return __builtin_cpu_supports("avx2") ? blend_lines_avx2 : blend_lines_portable;
}

void transpose_bytes(Lines<const uint8_t> input, int64_t count, int64_t length,
                     Lines<uint8_t> output) {
  if (count < kTile || length < kTile) {
    for (int64_t y = 0; y < count; ++y) {
      for (int64_t x = 0; x < length; ++x) output.line(x)[y] = input.line(y)[x];
    }
    return;
  }
  for (int64_t next_y = 0; next_y < count; next_y += kTile) {
    for (int64_t next_x = 0; next_x < length; next_x += kTile) {
      const int64_t y = std::min(next_y, count - kTile);
      const int64_t x = std::min(next_x, length - kTile);
      transpose_tile({input.line(y) + x, input.stride}, {output.line(x) + y, output.stride});
    }
  }
}

void resize(const ImageView& input, const Filter& rows, const Filter& columns,
            const Picture& output, ResizeScratch& scratch, BlendLines blend) {
  if (input.height != rows.source().size() || input.width != columns.source().size() ||
      output.size() != ImageSize{rows.size(), columns.size()} ||
      output.channels != input.channels) {
    fail_fmt("resize: the filters do not fit an input of {}x{} and an output of {}x{}",
             input.height, input.width, output.height, output.width);
  }
  const Picture halfway =
      picture_in(scratch.resized_rows, {input.height, output.width}, input.channels);
  resize_width(input, columns, halfway, scratch, blend);
  for (int64_t y = 0; y < output.height; ++y) {
    blend({halfway.row(rows.first(y)), halfway.row_bytes()}, rows.weights(y), output.row(y),
          output.row_bytes());
  }
}

Region source_region(const Filter& rows, const Filter& columns) {
  return {rows.source().begin, columns.source().begin, rows.source().size(),
          columns.source().size()};
}

ImageView fit_image(const ImageView& image, ImageSize size, std::vector<uint8_t>& pixels) {
  const Box& box = image.box;
  const Filter rows(Interpolation::kBicubic, {image.height, box.top, box.height, size.height});
  const Filter columns(Interpolation::kBicubic, {image.width, box.left, box.width, size.width});
  const Picture output{room_for(size.height * size.width * image.channels, pixels), size.height,
                       size.width, image.channels};
  ResizeScratch scratch;
  resize(window_on(image, source_region(rows, columns)), rows, columns, output, scratch);
  return output.view();
}

}  // namespace coppice::data
