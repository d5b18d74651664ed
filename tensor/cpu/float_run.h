#pragma once

#include <array>
#include <cstdint>

#include "tensor/backend/view.h"
#include "tensor/cpu/loops.h"

namespace coppice::cpu {

// The longest stretch that a kernel hands to one loop: a few of them stay in the L1 cache.
inline constexpr int64_t kRunLength = 1024;

// Shows up to kRunLength elements of an fp32 or bf16 view as adjacent floats: in place if they are
// that already, and otherwise through a small buffer. This is why loops exist only for floats.
class FloatRun {
 public:
  FloatRun(const Loops& loops, const View& view, int64_t stride = 1)
      : loops_(loops), view_(view), stride_(stride) {}

  // Null for an operand that was left out.
  const float* read(int64_t offset, int64_t n) {
    if (!view_) return nullptr;
    if (!is_in_place()) load(offset, n);
    return is_in_place() ? view_.as<float>() + offset : buffer_.data();
  }

  // Where to put results, which commit() then stores.
  float* target(int64_t offset) {
    if (!view_) return nullptr;
    return is_in_place() ? view_.as<float>() + offset : buffer_.data();
  }
  void commit(int64_t offset, int64_t n) {
    if (view_ && !is_in_place()) store(offset, n);
  }

 private:
  bool is_in_place() const { return view_.dtype == DType::kFloat32 && stride_ == 1; }
  void load(int64_t offset, int64_t n);
  void store(int64_t offset, int64_t n);

  const Loops& loops_;
  const View& view_;
  int64_t stride_;
  alignas(64) std::array<float, kRunLength> buffer_;
};

// One element of an fp32 or bf16 view.
inline float load_float(const View& view, int64_t offset) {
  return view.dtype == DType::kFloat32 ? view.as<float>()[offset] : view.as<BFloat16>()[offset];
}

inline void store_float(const View& view, int64_t offset, float value) {
  if (view.dtype == DType::kFloat32) {
    view.as<float>()[offset] = value;
  } else {
    view.as<BFloat16>()[offset] = BFloat16(value);
  }
}

// Any number of adjacent elements, to and from floats.
void load_floats(const Loops& loops, const View& view, int64_t offset, float* floats, int64_t n);
void store_floats(const Loops& loops, const float* floats, const View& view, int64_t offset,
                  int64_t n);

}  // namespace coppice::cpu
