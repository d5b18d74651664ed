#pragma once

#include <vector>

#include "tensor/backend/view.h"

// One launch updates every parameter, in place. What changes from step to step is read from device
// memory, so that a recorded launch stays valid. The maths is PyTorch's: see scalar_math.h.
namespace coppice::kernel {

class OptimizerKernels;

// One parameter, or a slice of it: flat views of one length, all fp32 (or all fp64) but the last
// two. Where `mask` is false, the weight and its moments become exactly +0.
struct ParameterUpdate {
  double weight_decay = 0;
  View weight;
  View grad;
  View first_moment;   // SGD's momentum buffer, left out when the momentum is 0.
  View second_moment;  // Adam only.
  View mask;           // Optional, bool.
  View steps;          // Adam only: one int64 that counts this step too. It is only read.
};

struct SgdStep {
  using Family = OptimizerKernels;
  View learning_rate;  // One fp64.
  double momentum = 0;
  bool nesterov = false;
  std::vector<ParameterUpdate> updates;
};

struct AdamStep {
  using Family = OptimizerKernels;
  View learning_rate;  // One fp64.
  double beta1;
  double beta2;
  double epsilon;
  std::vector<ParameterUpdate> updates;
};

class OptimizerKernels {
 public:
  virtual ~OptimizerKernels() = default;
  virtual void run(const SgdStep& call) = 0;
  virtual void run(const AdamStep& call) = 0;
};

}  // namespace coppice::kernel
