#pragma once

#include <cstdint>
#include <string_view>

#include "tensor/tensor.h"

namespace coppice::nn {

// The elements of a tensor in a file of torch.save.
struct TorchType {
  std::string_view name;  // Of its storage class, or for a newer type, of its dtype.
  int64_t size;
  DType dtype;                               // What it is loaded as.
  double (*widen)(uint64_t bits) = nullptr;  // Null if it is stored as it is held.
};

// Null for one that Coppice cannot read.
const TorchType* torch_type_named(std::string_view name);
const TorchType& torch_type_of(DType dtype);

// `bytes` start with the first element, and reach the last.
Tensor tensor_from_storage(Runtime& runtime, const TorchType& type, std::string_view bytes,
                           const Shape& shape, const Strides& strides);

}  // namespace coppice::nn
