#pragma once

#include <cstdint>

#include "nn/layers/linear.h"

namespace coppice::nn {

// Multi-head self-attention over [N, tokens, width]. Its names and first values are those of
// PyTorch's MultiheadAttention: a prunable `in_proj_weight`, `in_proj_bias`, and `out_proj`.
class SelfAttention : public Module {
 public:
  SelfAttention(int64_t width, int64_t heads);

  Variable forward(const Variable& input) override;

 private:
  int64_t heads_;
  Parameter in_weight_;
  Parameter in_bias_;
  Linear& out_;
};

}  // namespace coppice::nn
