#pragma once

#include "tensor/types/dtype.h"
#include "tensor/types/shape.h"

namespace coppice {

// What a kernel sees of a tensor. It owns nothing, so a recorded launch keeps no activation alive.
//
// Ops check shapes and dtypes, and allocate results; kernels only compute. Unless a kernel says
// otherwise, its views are row-major with no gaps, outputs do not overlap inputs, "floating" is
// fp32, bf16 or fp64, and arithmetic is in accumulator_of(dtype), rounded once when it is stored.
// Data is aligned to its element size and no more. Every kernel accepts views with no elements.
struct View {
  template <class T>
  T* as() const {
    return static_cast<T*>(data);
  }
  int64_t count() const { return shape.count(); }
  // False for an optional operand that was left out. May be false when there are no elements.
  explicit operator bool() const { return data != nullptr; }

  void* data = nullptr;
  DType dtype = DType::kFloat32;
  Shape shape;
  Strides strides;
};

}  // namespace coppice
