#pragma once

#include <vector>

#include "nn/optim/optimizer.h"

namespace coppice::nn {

struct SgdOptions {
  double learning_rate = 1e-3;
  double momentum = 0;
  bool nesterov = false;  // Changes nothing when the momentum is 0.
  double weight_decay = 0;
};

// As torch.optim.SGD. With momentum, each parameter has a `momentum_buffer`.
class Sgd final : public Optimizer {
 public:
  Sgd(std::vector<Parameter> parameters, const SgdOptions& options);

  void step() override;

 private:
  SgdOptions options_;
  std::vector<Tensor> velocities_;
};

}  // namespace coppice::nn
