#pragma once

#include <algorithm>
#include <cstdint>

#include "tensor/cpu/context.h"
#include "tensor/cpu/float_run.h"

namespace coppice::cpu {

// Room for each tile's share of a weight's gradient. The shares are added in tile order, whoever
// computed them.
class PartialSums {
 public:
  static constexpr int64_t kMostParts = 16;

  PartialSums(Context& context, int64_t most_parts, int64_t size)
      : context_(context),
        count_(tiles_up_to(std::min(most_parts, kMostParts))),
        size_(size),
        stride_(divide_up(size, kPanel) * kPanel),
        data_(context.partial_scratch.get<float>(count_ * stride_)) {}

  int64_t count() const { return count_; }
  float* operator[](int64_t part) const { return data_ + part * stride_; }

  // `total` may be the first part.
  void add_into(float* total) const {
    context_.for_each_range(size_, 4 * kRunLength, [&](int64_t begin, int64_t end) {
      if (total != data_) std::copy(data_ + begin, data_ + end, total + begin);
      for (int64_t part = 1; part < count_; ++part) {
        context_.loops.accumulate((*this)[part] + begin, 1, total + begin, end - begin);
      }
    });
  }

 private:
  Context& context_;
  int64_t count_;
  int64_t size_;
  int64_t stride_;
  float* data_;
};

}  // namespace coppice::cpu
