#pragma once

#include <cstdint>

#include "autograd/ops/layer_norm.h"
#include "nn/module.h"

namespace coppice::nn {

// Normalises [..., width] along its last axis. Has a `weight` and a `bias`, both [width].
class LayerNorm : public Module {
 public:
  explicit LayerNorm(int64_t width, double epsilon = 1e-5)
      : epsilon_(epsilon),
        weight_(add_parameter("weight", {{width}, Initializer::constant(1)})),
        bias_(add_parameter("bias", {{width}, Initializer::constant(0)})) {}

  Variable forward(const Variable& input) override {
    return layer_norm(input, weight_, bias_, epsilon_);
  }

 private:
  double epsilon_;
  Parameter weight_;
  Parameter bias_;
};

}  // namespace coppice::nn
