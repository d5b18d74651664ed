#include "nn/prune/select_smallest.h"

#include <algorithm>
#include <numeric>

#include "base/error.h"

// A radix selection. Ranks exchange only histograms, so no rank needs another's weights.
namespace coppice::nn {
namespace {

// The bits of a non-negative float sort as the float does.
using Keys = std::vector<uint32_t>;
constexpr uint32_t kMagnitudeBits = 0x7fffffff;
constexpr uint32_t kAlreadyPruned = 0xffffffff;
constexpr int kDigitBits = 16;

Keys keys_of(const ScoredSlice& slice) {
  Keys keys(slice.scores.count());
  slice.scores.to(DType::kFloat32).read_bytes(keys.data(), std::ssize(keys) * sizeof(uint32_t));
  const std::vector<uint8_t> live = slice.mask.to_vector<uint8_t>();
  for (size_t i = 0; i < keys.size(); ++i) {
    keys[i] = live[i] != 0 ? keys[i] & kMagnitudeBits : kAlreadyPruned;
  }
  return keys;
}

struct Threshold {
  uint32_t key = 0;  // Everything below this goes,
  int64_t ties = 0;  // and this many of those equal to it.
};

Threshold find_threshold(const std::vector<Keys>& layers, int64_t count, RankSum& ranks) {
  Threshold threshold{.key = 0, .ties = count};
  for (const int shift : {kDigitBits, 0}) {
    std::vector<int64_t> histogram(1 << kDigitBits);
    const uint64_t settled = uint64_t{threshold.key} >> (shift + kDigitBits);
    for (const Keys& keys : layers) {
      for (const uint64_t key : keys) {
        if (key >> (shift + kDigitBits) == settled) ++histogram[(key >> shift) % histogram.size()];
      }
    }
    ranks.sum(histogram);
    uint32_t digit = 0;
    for (; digit + 1 < histogram.size() && histogram[digit] < threshold.ties; ++digit) {
      threshold.ties -= histogram[digit];
    }
    threshold.key |= digit << shift;
  }
  if (count < 0 || threshold.key > kMagnitudeBits) {
    fail("mask_smallest: cannot remove ", count, " weights: fewer than that are live");
  }
  return threshold;
}

}  // namespace

void mask_smallest(const std::vector<ScoredSlice>& slices, int64_t count, RankSum& ranks) {
  std::vector<Keys> layers;
  layers.reserve(slices.size());
  for (const ScoredSlice& slice : slices) {
    if (slice.mask.dtype() != DType::kBool || slice.mask.shape() != slice.scores.shape()) {
      fail("mask_smallest: scores ", slice.scores.shape(), " need a bool mask of that shape, not ",
           slice.mask.dtype(), ' ', slice.mask.shape());
    }
    layers.push_back(keys_of(slice));
  }
  const Threshold threshold = find_threshold(layers, count, ranks);

  const auto place_of = [&](size_t layer) { return layer * ranks.size() + ranks.rank(); };
  std::vector<int64_t> ties(layers.size() * ranks.size());
  for (size_t layer = 0; layer < layers.size(); ++layer) {
    ties[place_of(layer)] = std::ranges::count(layers[layer], threshold.key);
  }
  ranks.sum(ties);
  std::exclusive_scan(ties.begin(), ties.end(), ties.begin(), int64_t{0});

  for (size_t layer = 0; layer < layers.size(); ++layer) {
    const Keys& keys = layers[layer];
    int64_t ties_passed = ties[place_of(layer)];
    std::vector<uint8_t> live(keys.size());
    for (size_t i = 0; i < keys.size(); ++i) {
      live[i] = (keys[i] > threshold.key) & (keys[i] != kAlreadyPruned);
      if (keys[i] == threshold.key) live[i] = ties_passed++ >= threshold.ties;
    }
    slices[layer].mask.write_bytes(live.data(), std::ssize(live));
  }
}

}  // namespace coppice::nn
