#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "nn/parameter.h"
#include "tensor/named_tensors.h"

namespace coppice::nn {

// Updates initialised parameters from their gradients. All of its state is on the device, and is
// allocated by the constructor, so a step can be captured and a rewind can copy in place. It holds
// tensors, so destroy it before the runtime.
class Optimizer {
 public:
  Optimizer(const Optimizer&) = delete;
  Optimizer& operator=(const Optimizer&) = delete;
  virtual ~Optimizer() = default;

  // Passes over a parameter that has no gradient. A pruned weight and its moments stay at zero.
  virtual void step() = 0;
  void zero_grad();

  // Each replay of a captured step sees the latest rate. Within the step, the call is refused.
  void set_learning_rate(double rate);
  // Gives one parameter a weight decay of its own. A step must then be captured again.
  void set_weight_decay(const Parameter& parameter, double weight_decay);
  // Zeroes the moments of pruned weights at once, after the masks or the state were changed.
  void apply_masks() const;

  // "learning_rate", and PyTorch's names after each parameter's, as in "fc.weight.momentum_buffer".
  // The tensors are the live ones, not copies: to restore a state, copy into them.
  NamedTensors state_dict() const { return state_; }

 protected:
  // `name` is a string literal, which errors start with.
  Optimizer(const char* name, std::vector<Parameter> parameters, double learning_rate,
            double weight_decay);

  void require_non_negative(const char* option, double value) const;
  // Gives each parameter a tensor of zeros shaped like its value, under this name.
  void add_moment(const std::string& name);
  // Gives each parameter an int64 "step", which counts its updates.
  void add_step_counts();

 private:
  friend class Adadelta;
  friend class Adam;
  friend class Sgd;

  // The step of a built-in optimiser: one launch of `call`, for all parameters.
  template <class Call>
  void launch_fused(Call call);
  void count_step() const;
  double weight_decay_of(size_t index) const;

  const char* name_;
  std::vector<Parameter> parameters_;
  std::shared_ptr<std::vector<double>> weight_decays_;  // Shared with captured steps.
  std::vector<std::vector<Tensor>> moments_;            // Of each parameter.
  Tensor steps_;  // One for each parameter, since a parameter with no gradient skips a step.
  Tensor learning_rate_;
  NamedTensors state_;
};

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
};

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
  AdamOptions options_;
};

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
};

}  // namespace coppice::nn
