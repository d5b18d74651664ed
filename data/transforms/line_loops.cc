#include "data/transforms/line_loops.h"

#include <immintrin.h>

#include <algorithm>
#include <array>

#include "data/transforms/filter.h"

namespace coppice::data {
namespace {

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

}  // namespace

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

}  // namespace coppice::data
