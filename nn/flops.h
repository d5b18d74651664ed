#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "nn/module.h"

namespace coppice::nn {

// How many multiplications each prunable weight takes part in, for one sample: a convolution's
// output pixels, or a linear layer's rows. A weight that is not given straight to conv2d(),
// linear() or matmul() is left out. `model` is only declared, and is of no use afterwards: it runs
// once, with no memory for its weights.
std::map<std::string, int64_t> weight_uses(Runtime& runtime, Module& model,
                                           const Shape& sample_shape);

}  // namespace coppice::nn
