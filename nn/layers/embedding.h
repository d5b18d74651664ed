#pragma once

#include <cstdint>

#include "autograd/ops/indexing.h"
#include "nn/module.h"

namespace coppice::nn {

// Turns indices of any shape into rows of `weight` [rows, width], which is not pruned.
class Embedding : public Module {
 public:
  Embedding(int64_t rows, int64_t width)
      : weight_(add_parameter("weight", {{rows, width}, Initializer::normal(1)})) {}

  Variable forward(const Variable& indices) override { return embedding(indices, weight_); }

  const Parameter& weight() const { return weight_; }

 private:
  Parameter weight_;
};

}  // namespace coppice::nn
