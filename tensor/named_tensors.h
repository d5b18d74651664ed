#pragma once

#include <functional>
#include <map>
#include <string>

#include "tensor/tensor.h"

namespace coppice {

// A state dict, a batch or the content of a file: sorted by name, and so the same on every rank.
using NamedTensors = std::map<std::string, Tensor>;

// A tensor that takes memory only when it is asked for: one in a file, or spread over ranks. With
// these, a model of any size is saved and loaded one tensor at a time.
struct LazyTensor {
  DType dtype;
  Shape shape;
  std::function<Tensor()> get;
};

using LazyTensors = std::map<std::string, LazyTensor>;

// The same tensors, not copies, behind that interface.
inline LazyTensors lazily(const NamedTensors& tensors) {
  LazyTensors lazy;
  for (const auto& [name, tensor] : tensors) {
    lazy[name] = {tensor.dtype(), tensor.shape(), [same = tensor] { return same; }};
  }
  return lazy;
}

}  // namespace coppice
