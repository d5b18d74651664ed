#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "nn/module.h"

namespace coppice::nn {

// For a model that is only to be traced: each parameter acts as one zero, broadcast to its shape.
void initialize_without_weights(Runtime& runtime, Module& model);

// How many multiply-adds each element of each prunable weight takes part in: a convolution's output
// pixels, or a linear layer's rows. Times the live weights, that gives a model's FLOPs. A weight
// that is not given straight to a convolution, linear() or matmul() is left out.
std::map<std::string, int64_t> weight_uses(const Graph& graph, const Module& model);
// The same for one sample. `model` must not be initialised, and is of no use afterwards.
std::map<std::string, int64_t> weight_uses(Runtime& runtime, Module& model,
                                           const Shape& sample_shape);

}  // namespace coppice::nn
