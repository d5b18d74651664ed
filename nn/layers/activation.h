#pragma once

#include "autograd/ops/activation.h"
#include "nn/module.h"

namespace coppice::nn {

// Each applies the op of its name to every element, and has no parameters.
class ReLU : public Module {
 public:
  Variable forward(const Variable& input) override { return relu(input); }
};

class GELU : public Module {
 public:
  Variable forward(const Variable& input) override { return gelu(input); }
};

class LeakyReLU : public Module {
 public:
  explicit LeakyReLU(double negative_slope = 0.01) : negative_slope_(negative_slope) {}

  Variable forward(const Variable& input) override { return leaky_relu(input, negative_slope_); }

 private:
  double negative_slope_;
};

}  // namespace coppice::nn
