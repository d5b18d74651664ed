#pragma once

#include <string>

#include "tensor/lazy_tensors.h"

namespace coppice::nn {

// Renames the weights of a Vision Transformer from timm, from an old torchvision, or from Hugging
// Face's transformers, whose query, key and value it joins. Any other model's pass unchanged.
// `source` starts any InputError.
LazyTensors with_torchvision_names(const LazyTensors& stored, const std::string& source);

}  // namespace coppice::nn
