#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "nn/module.h"

namespace coppice::nn {

// How many multiply-adds each element of each prunable weight takes part in, for one sample: a
// convolution's output pixels, or a linear layer's rows. Times the live weights, that gives a
// model's FLOPs. A weight that is not given straight to conv2d(), linear() or matmul() is left out.
//
// `model` must not be initialised, and is of no use afterwards: it is traced once, with no memory
// for its weights.
std::map<std::string, int64_t> weight_uses(Runtime& runtime, Module& model,
                                           const Shape& sample_shape);

}  // namespace coppice::nn
