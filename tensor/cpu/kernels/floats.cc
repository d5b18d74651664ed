#include "tensor/cpu/kernels/floats.h"

#include <algorithm>

namespace coppice::cpu {

void FloatRun::load(int64_t offset, int64_t n) {
  if (stride_ == 1) {
    load_floats(loops_, view_, offset, buffer_.data(), n);
  } else if (stride_ == 0) {
    std::fill_n(buffer_.data(), n, load_float(view_, offset));
  } else {
    for (int64_t i = 0; i < n; ++i) buffer_[i] = load_float(view_, offset + i * stride_);
  }
}

void FloatRun::store(int64_t offset, int64_t n) {
  if (stride_ == 1) {
    store_floats(loops_, buffer_.data(), view_, offset, n);
  } else {
    for (int64_t i = 0; i < n; ++i) store_float(view_, offset + i * stride_, buffer_[i]);
  }
}

void load_floats(const Loops& loops, const View& view, int64_t offset, float* floats, int64_t n) {
  if (view.dtype == DType::kFloat32) {
    std::copy_n(view.as<float>() + offset, n, floats);
  } else {
    loops.widen(view.as<BFloat16>() + offset, floats, n);
  }
}

void store_floats(const Loops& loops, const float* floats, const View& view, int64_t offset,
                  int64_t n) {
  if (view.dtype == DType::kFloat32) {
    std::copy_n(floats, n, view.as<float>() + offset);
  } else {
    loops.narrow(floats, view.as<BFloat16>() + offset, n);
  }
}

}  // namespace coppice::cpu
