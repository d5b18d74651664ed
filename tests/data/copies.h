#pragma once

#include <set>
#include <utility>

#include "base/text.h"
#include "data/image_source.h"

namespace coppice::test {

// One image many times over. Each copy's label is its index.
class Copies : public data::ImageSource {
 public:
  Copies(int64_t count, data::ImageShape shape, std::vector<uint8_t> image,
         std::set<int64_t> damaged = {})
      : count_(count), shape_(shape), image_(std::move(image)), damaged_(std::move(damaged)) {}

  int64_t size() const override { return count_; }
  data::ImageShape shape() const override { return shape_; }
  int64_t label(int64_t index) const override { return index; }
  std::span<const uint8_t> pixels(int64_t index, std::vector<uint8_t>& scratch) const override {
    if (damaged_.contains(index)) throw data::BadImage(fmt::format("{}.jpg: is damaged.", index));
    return scratch = image_;
  }

 private:
  int64_t count_;
  data::ImageShape shape_;
  std::vector<uint8_t> image_;
  std::set<int64_t> damaged_;
};

}  // namespace coppice::test
