#pragma once

#include <vector>

#include "tensor/tensor.h"

namespace coppice {

struct TensorCopy {
  Tensor from;
  Tensor to;
};

// to.copy_from(from) for each, in one launch where the device can. The two have one shape, and no
// target overlaps any other tensor of the list.
void copy_all(const std::vector<TensorCopy>& copies);

}  // namespace coppice
