#include "nn/prune/selection.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <numeric>
#include <span>
#include <vector>

#include "base/text.h"

namespace coppice::nn {
namespace {

constexpr int kDigitBits = 16;
constexpr int64_t kDigits = 1 << kDigitBits;
constexpr int64_t kPiece = 1 << 16;

// A radix selection. Ranks exchange only histograms, so no rank needs another's weights, and scores
// pass through the host a piece at a time, so it needs no copy of them either.
//
// `Key` is an unsigned integer as wide as `Real`, and sorts as the score does.
template <class Real, class Key>
class Selection {
 public:
  Selection(const std::vector<ScoredSlice>& slices, RankSum& ranks)
      : slices_(slices), ranks_(ranks) {}

  void remove(int64_t count) {
    const Threshold threshold = find_threshold(count);
    const bool some_ties_stay = threshold.ties < threshold.equal;
    const std::vector<int64_t> earlier_ties = ties_before_each_slice(threshold.key, some_ties_stay);
    for (size_t layer = 0; layer < slices_.size(); ++layer) {
      int64_t ties_passed = earlier_ties[place_of(layer)];
      read(slices_[layer], [&](std::span<const Key> keys, const Tensor& mask) {
        uint8_t* const live = live_.data();
        const Key limit = threshold.key;
        std::ranges::transform(
            keys, live, [limit](Key key) { return (key > limit) & (key != kAlreadyPruned); });
        for (size_t i = 0; some_ties_stay && i < keys.size(); ++i) {
          if (keys[i] == limit) live[i] = ties_passed++ >= threshold.ties;
        }
        mask.write_bytes(live, std::ssize(keys));
      });
    }
  }

 private:
  static constexpr int kKeyBits = std::numeric_limits<Key>::digits;
  static constexpr Key kSign = Key{1} << (kKeyBits - 1);
  static constexpr Key kAlreadyPruned = ~Key{0};
  static constexpr Key kInfinity = std::bit_cast<Key>(std::numeric_limits<Real>::infinity());

  struct Threshold {
    Key key = 0;        // Everything below this goes,
    int64_t ties = 0;   // and this many of those equal to it,
    int64_t equal = 0;  // which are this many in all.
  };

  // The bits of a float's magnitude sort as the magnitude does.
  static Key key_of(Key bits, bool ignores_sign) {
    const Key magnitude = std::min<Key>(bits & ~kSign, kInfinity + 1);
    const bool is_negative = !ignores_sign & (bits >= kSign) & (magnitude <= kInfinity);
    const Key flip = Key{0} - Key{is_negative};  // No branch, since signs are unpredictable.
    return kSign + ((magnitude ^ flip) - flip);
  }

  template <class Use>
  void read(const ScoredSlice& slice, const Use& use) {
    const bool ignores_sign = slice.ignores_sign;
    for (int64_t begin = 0; begin < slice.scores.count(); begin += kPiece) {
      const int64_t size = std::min(kPiece, slice.scores.count() - begin);
      const Tensor scores = slice.scores.slice(0, begin, begin + size).to(dtype_of<Real>());
      const Tensor mask = slice.mask.slice(0, begin, begin + size);
      Key* const keys = keys_.data();
      uint8_t* const live = live_.data();
      scores.read_bytes(keys, scores.bytes());
      mask.read_bytes(live, size);
      for (int64_t i = 0; i < size; ++i) {
        keys[i] = key_of(keys[i], ignores_sign) | (Key{live[i]} - 1);  // All ones if it is pruned.
      }
      use(std::span<const Key>(keys, size), mask);
    }
  }

  Threshold find_threshold(int64_t count) {
    Threshold threshold{.key = 0, .ties = count};
    Key settled_bits = 0;
    for (int shift = kKeyBits - kDigitBits; shift >= 0; shift -= kDigitBits) {
      std::vector<int64_t> histogram(kDigits);
      for (const ScoredSlice& slice : slices_) {
        read(slice, [&, shift, settled_bits](std::span<const Key> keys, const Tensor&) {
          const Key settled = threshold.key;
          for (const Key key : keys) {
            if ((key & settled_bits) == settled) ++histogram[(key >> shift) % kDigits];
          }
        });
      }
      ranks_.sum(histogram);
      Key digit = 0;
      for (; digit + 1 < kDigits && histogram[digit] < threshold.ties; ++digit) {
        threshold.ties -= histogram[digit];
      }
      threshold.equal = histogram[digit];
      threshold.key |= digit << shift;
      settled_bits |= Key{kDigits - 1} << shift;
    }
    if (count < 0 || threshold.key == kAlreadyPruned) {
      fail_fmt("mask_smallest: cannot remove {} weights: fewer than that are live", count);
    }
    return threshold;
  }

  size_t place_of(size_t layer) const { return layer * ranks_.size() + ranks_.rank(); }

  std::vector<int64_t> ties_before_each_slice(Key key, bool order_matters) {
    std::vector<int64_t> ties(slices_.size() * ranks_.size());
    if (!order_matters) return ties;
    for (size_t layer = 0; layer < slices_.size(); ++layer) {
      read(slices_[layer], [&](std::span<const Key> keys, const Tensor&) {
        ties[place_of(layer)] += std::ranges::count(keys, key);
      });
    }
    ranks_.sum(ties);
    std::exclusive_scan(ties.begin(), ties.end(), ties.begin(), int64_t{0});
    return ties;
  }

  const std::vector<ScoredSlice>& slices_;
  RankSum& ranks_;
  std::vector<Key> keys_ = std::vector<Key>(kPiece);
  std::vector<uint8_t> live_ = std::vector<uint8_t>(kPiece);
};

}  // namespace

void mask_smallest(const std::vector<ScoredSlice>& slices, int64_t count, RankSum& ranks) {
  bool is_fp64 = false;
  for (const ScoredSlice& slice : slices) {
    if (slice.mask.dtype() != DType::kBool || slice.mask.shape() != slice.scores.shape()) {
      fail_fmt("mask_smallest: scores {} need a bool mask of that shape, not {} {}",
               slice.scores.shape(), slice.mask.dtype(), slice.mask.shape());
    }
    is_fp64 |= slice.scores.dtype() == DType::kFloat64;
  }
  if (count == 0) return;
  if (is_fp64) return Selection<double, uint64_t>(slices, ranks).remove(count);
  Selection<float, uint32_t>(slices, ranks).remove(count);
}

Tensor best_in_groups(const Parameter& weight, const ScoredSlice& slice, const Pattern& pattern) {
  const auto whole_values = [&](const Tensor& part) {
    return whole_of(weight, part).flat().to_vector<double>();
  };
  std::vector<double> scores = whole_values(slice.scores);
  const std::vector<double> live = whole_values(slice.mask.to(DType::kFloat32));
  for (double& score : scores) {
    score = std::isnan(score) ? INFINITY : (slice.ignores_sign ? std::abs(score) : score);
  }

  const Range held = weight.held();
  std::vector<uint8_t> is_best(held.size());
  for (int64_t own = held.begin; own < held.end; ++own) {
    const int64_t first = own - own % pattern.group;
    int64_t better = 0;
    for (int64_t other = first; other < first + pattern.group; ++other) {
      const bool wins =
          scores[other] > scores[own] || (scores[other] == scores[own] && other > own);
      if (live[other] != 0 && wins) ++better;
    }
    is_best[own - held.begin] = live[own] != 0 && better < pattern.kept;
  }
  return Tensor::from(slice.mask.runtime(), {held.size()}, is_best).to(DType::kBool);
}

}  // namespace coppice::nn
