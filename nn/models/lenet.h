#pragma once

#include <memory>

#include "nn/models/model_spec.h"
#include "nn/module.h"

namespace coppice::nn {

// LeNet-300-100: linear layers `fc1`, `fc2` and `fc3`, with ReLU between them.
std::unique_ptr<Module> lenet300(const ModelSpec& spec);

}  // namespace coppice::nn
