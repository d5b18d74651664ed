#pragma once

#include <vector>

#include "nn/optim/optimizer.h"

namespace coppice::nn {

struct AdamOptions {
  double learning_rate = 1e-3;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double epsilon = 1e-8;
  double weight_decay = 0;
  // AdamW: the decay shrinks the weights directly, instead of being added to the gradient.
  bool decoupled_decay = false;
};

// As torch.optim.Adam or AdamW. Each parameter has an `exp_avg`, an `exp_avg_sq` and an int64
// `step`.
class Adam final : public Optimizer {
 public:
  explicit Adam(std::vector<Parameter> parameters, const AdamOptions& options = {});

  void step() override;

 private:
  void count_step();

  AdamOptions options_;
  std::vector<Tensor> means_;
  std::vector<Tensor> squares_;
  Tensor steps_;  // One for each parameter, since a parameter with no gradient skips a step.
};

}  // namespace coppice::nn
