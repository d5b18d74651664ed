#pragma once

#include "coppice/nn.h"

// A pruning criterion: a weight's size beside the others that feed the same output. The lowest
// scores go. It needs whole weights, so it does not suit --parallel fsdp.
class ShareOfRow : public coppice::nn::Criterion {
 public:
  coppice::Tensor score(const coppice::nn::Parameter& weight) override {
    const coppice::Variable rows = abs(flatten(coppice::Variable(weight.value()), 1));
    const coppice::Variable shares = rows / (mean(rows, 1, /*keepdim=*/true) + 1e-12);
    return reshape(shares, weight.shape()).value();
  }
};
