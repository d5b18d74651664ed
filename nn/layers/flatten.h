#pragma once

#include "autograd/ops/shaping.h"
#include "nn/module.h"

namespace coppice::nn {

// Turns [N, ...] into [N, features], in PyTorch's order whatever the layout.
class Flatten : public Module {
 public:
  Variable forward(const Variable& input) override { return flatten(input, 1); }
};

}  // namespace coppice::nn
