#pragma once

#include "autograd/ops/dropout.h"
#include "nn/module.h"

namespace coppice::nn {

// Does nothing in eval mode. Its numbers follow the seed given to initialize().
class Dropout : public Module {
 public:
  explicit Dropout(double probability = 0.5) : probability_(probability) {}

  Variable forward(const Variable& input) override {
    return is_training() ? dropout(input, probability_, path()) : input;
  }

 private:
  double probability_;
};

}  // namespace coppice::nn
