#pragma once

#include <algorithm>
#include <cstdlib>

#include "coppice/data.h"

// A data set: a noisy square, diamond or cross, drawn when it is asked for. Yours may read files
// instead. Several threads call it at once.
class ShapeImages : public coppice::data::ImageSource {
 public:
  ShapeImages(int64_t size, coppice::RandomKey key) : size_(size), key_(key) {}

  int64_t size() const override { return size_; }
  coppice::data::ImageShape shape() const override { return {1, kSide, kSide}; }
  int64_t label(int64_t index) const override { return index % 3; }

  std::span<const uint8_t> pixels(int64_t index, std::vector<uint8_t>& scratch) const override {
    coppice::Random random(key_, index);
    const int64_t radius = 3 + random.below(3);
    const int64_t row = radius + random.below(kSide - 2 * radius);
    const int64_t column = radius + random.below(kSide - 2 * radius);
    scratch.resize(kSide * kSide);
    for (int64_t i = 0; i < kSide * kSide; ++i) {
      const bool is_lit =
          covers(label(index), std::abs(i / kSide - row), std::abs(i % kSide - column), radius);
      scratch[i] = static_cast<uint8_t>(random.below(128) + (is_lit ? 128 : 0));
    }
    return scratch;
  }

 private:
  static constexpr int64_t kSide = 16;

  static bool covers(int64_t label, int64_t down, int64_t across, int64_t radius) {
    if (std::max(down, across) > radius) return false;
    return label == 0 || (label == 1 ? down + across <= radius : std::min(down, across) == 0);
  }

  int64_t size_;
  coppice::RandomKey key_;
};

inline coppice::data::ImageSplits open_shapes() {
  coppice::data::ImageSplits splits;
  splits.train = std::make_shared<ShapeImages>(1500, coppice::RandomKey(1));
  splits.test = std::make_shared<ShapeImages>(300, coppice::RandomKey(2));
  splits.classes = 3;
  splits.class_names = {"square", "diamond", "cross"};
  return splits;
}
