#pragma once

#include <vector>

#include "tensor/backend/view.h"

// One launch updates every parameter, in place. What changes from step to step is read from device
// memory, so that a recorded launch stays valid. The maths is PyTorch's: see update_rules.h.
namespace coppice::kernel {

class OptimizerKernels;

// One parameter, or a slice of it: flat views of one length, all fp32 (or all fp64) but the last
// two. Where `mask` is false, the weight and its moments become exactly +0.
struct ParameterUpdate {
  double weight_decay = 0;
  View weight;
  View grad;
  View first_moment;   // SGD's momentum buffer, left out when the momentum is 0.
  View second_moment;  // Adam, Adadelta, and RMSprop with momentum.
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
  bool decoupled_decay = false;  // AdamW: the decay shrinks the weight, and skips the moments.
  std::vector<ParameterUpdate> updates;
};

// The first moment averages squared gradients, and the second squared steps.
struct AdadeltaStep {
  using Family = OptimizerKernels;
  View learning_rate;  // One fp64.
  double rho;
  double epsilon;
  std::vector<ParameterUpdate> updates;
};

// The first moment averages squared gradients. The second is the momentum buffer, left out when the
// momentum is 0.
struct RmspropStep {
  using Family = OptimizerKernels;
  View learning_rate;  // One fp64.
  double alpha;
  double epsilon;
  double momentum = 0;
  std::vector<ParameterUpdate> updates;
};

// weight = keep * weight + (1 - keep) * grad, where a `grad` that is left out is 0. It serves to
// move an average towards the weights, and to shrink gradients.
struct BlendStep {
  using Family = OptimizerKernels;
  View keep;  // One fp64.
  std::vector<ParameterUpdate> updates;
};

// A parameter's gradient, or a slice of it, with its optional mask.
struct MaskedGradient {
  View grad;
  View mask;
};

// The sum of the squares of all elements that no mask prunes, in fp64 throughout.
struct GradientSquares {
  using Family = OptimizerKernels;
  std::vector<MaskedGradient> gradients;
  View sum;  // One fp64.
};

class OptimizerKernels {
 public:
  virtual ~OptimizerKernels() = default;
  virtual void run(const SgdStep& call) = 0;
  virtual void run(const AdamStep& call) = 0;
  virtual void run(const AdadeltaStep& call) = 0;
  virtual void run(const RmspropStep& call) = 0;
  virtual void run(const BlendStep& call) = 0;
  virtual void run(const GradientSquares& call) = 0;
};

}  // namespace coppice::kernel
