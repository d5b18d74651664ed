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

  const std::vector<Parameter>& parameters() const { return parameters_; }
  const Tensor& learning_rate() const { return learning_rate_; }

  void require_non_negative(const char* option, double value) const;
  // Enters `tensor` in the state dict.
  void add_state(const Parameter& owner, const std::string& name, const Tensor& tensor);
  // For each parameter, flat zeros that line up with its value.
  std::vector<Tensor> add_moments(const std::string& name);
  // The decay, weight, gradient and mask of parameter number `index`, which is about to change.
  kernel::ParameterUpdate begin_update(size_t index) const;

 private:
  const char* name_;
  std::vector<Parameter> parameters_;
  std::shared_ptr<std::vector<double>> weight_decays_;  // Shared with captured steps.
  std::vector<std::pair<Parameter, Tensor>> moments_;
  Tensor learning_rate_;
  NamedTensors state_;
};

}  // namespace coppice::nn
