#include "nn/initializer.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>

namespace coppice::nn {
namespace {

constexpr int64_t kRun = 256;
constexpr float kTurn = 2 * std::numbers::pi_v<float>;
using Run = std::array<float, kRun>;

// philox(key, start + i, 0) for a whole run, a round at a time, which the compiler vectorises.
void draw_uniform_pairs(RandomKey key, int64_t start, Run& first, Run& second) {
  std::array<uint32_t, kRun> a{};
  std::array<uint32_t, kRun> b{};
  std::array<uint32_t, kRun> c;
  std::array<uint32_t, kRun> d;
  for (int64_t i = 0; i < kRun; ++i) {
    c[i] = static_cast<uint32_t>(start + i);
    d[i] = static_cast<uint32_t>((start + i) >> 32);
  }
  auto key_low = static_cast<uint32_t>(key.bits());
  auto key_high = static_cast<uint32_t>(key.bits() >> 32);
  for (int round = 0; round < 10; ++round) {
    for (int64_t i = 0; i < kRun; ++i) {
      const uint64_t from_a = uint64_t{0xD2511F53} * a[i];
      const uint64_t from_c = uint64_t{0xCD9E8D57} * c[i];
      a[i] = static_cast<uint32_t>(from_c >> 32) ^ b[i] ^ key_low;
      b[i] = static_cast<uint32_t>(from_c);
      c[i] = static_cast<uint32_t>(from_a >> 32) ^ d[i] ^ key_high;
      d[i] = static_cast<uint32_t>(from_a);
    }
    key_low += 0x9E3779B9;
    key_high += 0xBB67AE85;
  }
  for (int64_t i = 0; i < kRun; ++i) {
    first[i] = unit_float(a[i]);
    second[i] = unit_float(b[i]);
  }
}

}  // namespace

Initializer Initializer::for_fan_in(int64_t fan_in) {
  return uniform(fan_in > 0 ? 1 / std::sqrt(static_cast<double>(fan_in)) : 0);
}

Initializer Initializer::xavier(int64_t fan_in, int64_t fan_out) {
  return uniform(std::sqrt(6 / static_cast<double>(fan_in + fan_out)));
}

std::vector<float> Initializer::draw(RandomKey key, int64_t begin, int64_t end) const {
  std::vector<float> values(end - begin, scale_);
  if (kind_ == Kind::kConstant) return values;
  // Element i is Random(key, i)'s first normal() or uniform(), bit for bit. Taking a run through
  // each stage in turn lets the processor overlap elements that would wait on one long chain.
  for (int64_t start = begin; start < end; start += kRun) {
    const int64_t count = std::min(kRun, end - start);
    float* run = values.data() + (start - begin);
    Run first;
    Run second;
    draw_uniform_pairs(key, start, first, second);
    if (kind_ == Kind::kUniform) {
      for (int64_t i = 0; i < count; ++i) run[i] *= 2 * first[i] - 1;
      continue;
    }
    for (int64_t i = 0; i < count; ++i) first[i] = std::log(1 - first[i]);
    for (int64_t i = 0; i < count; ++i) second[i] = std::cos(kTurn * second[i]);
    for (int64_t i = 0; i < count; ++i) run[i] *= std::sqrt(-2 * first[i]) * second[i];
  }
  return values;
}

}  // namespace coppice::nn
