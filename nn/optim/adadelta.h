#pragma once

#include <vector>

#include "nn/optim/optimizer.h"

namespace coppice::nn {

struct AdadeltaOptions {
  double learning_rate = 1;
  double rho = 0.9;
  double epsilon = 1e-6;
  double weight_decay = 0;
};

// As torch.optim.Adadelta. Each parameter has a `square_avg` and an `acc_delta`.
class Adadelta final : public Optimizer {
 public:
  explicit Adadelta(std::vector<Parameter> parameters, const AdadeltaOptions& options = {});

  void step() override;

 private:
  AdadeltaOptions options_;
  std::vector<Tensor> grad_squares_;
  std::vector<Tensor> step_squares_;
};

}  // namespace coppice::nn
