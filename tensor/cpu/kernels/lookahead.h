#pragma once

#include <cstdint>

#include "tensor/cpu/kernels/images.h"

namespace coppice::cpu {

inline constexpr int64_t kLineBytes = 64;

// Memory that the next copies or transforms will visit. The products before them fetch a few lines
// of it at each of their steps, so that waiting for memory overlaps the arithmetic.
class Lookahead {
 public:
  struct Rows {
    const char* first;
    int64_t bytes;  // Of each.
    int64_t count = 1;
    int64_t pitch = 0;
  };

  // Up to three times. Under a norm's backward pass, it adds the gradient too.
  COPPICE_SCALAR void add(Rows rows, const PendingNorm* norm = nullptr) {
    if (rows.bytes <= 0 || rows.count <= 0) return;
    if (rows.pitch == rows.bytes) rows = {rows.first, rows.bytes * rows.count};
    arrays_[added_++] = rows;
    if (norm == nullptr || !norm->is_backward) return;
    rows.first = moved(rows.first, norm->to_grad);
    arrays_[added_++] = rows;
  }

  COPPICE_SCALAR void spread_over(int64_t steps) {
    int64_t bytes = 0;
    for (int i = 0; i < added_; ++i)
      bytes += arrays_[i].count * (arrays_[i].bytes + kLineBytes / 2);
    bytes_per_step_ = bytes / steps + 1;
  }

  COPPICE_SCALAR void step(int64_t steps = 1) {
    for (due_ += steps * bytes_per_step_; due_ > 0; due_ -= kLineBytes, next_ += kLineBytes) {
      if (next_ >= end_ && !take_row()) return;
      __builtin_prefetch(next_, 0, 2);
    }
  }

 private:
  COPPICE_SCALAR bool take_row() {
    if (taken_ == added_) {
      due_ = bytes_per_step_ = 0;
      return false;
    }
    Rows& rows = arrays_[taken_];
    next_ = rows.first;
    end_ = next_ + rows.bytes;
    rows.first = moved(rows.first, rows.pitch);
    if (--rows.count == 0) ++taken_;
    return true;
  }

  const char* next_ = nullptr;
  const char* end_ = nullptr;
  int64_t due_ = 0;
  int64_t bytes_per_step_ = 0;
  int taken_ = 0;
  int added_ = 0;
  Rows arrays_[6];
};

}  // namespace coppice::cpu
