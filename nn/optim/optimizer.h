#pragma once

#include <cstdint>
#include <functional>
#include <initializer_list>
#include <iterator>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "nn/parameter.h"
#include "tensor/named_tensors.h"

namespace coppice::nn {

// One of PyTorch's param groups. What it leaves out comes from the optimiser's options.
struct ParameterGroup {
  std::vector<Parameter> parameters;
  std::optional<double> learning_rate = {};
  std::optional<double> weight_decay = {};
};

// What an optimiser trains: a list of parameters, or of groups.
//
//   Sgd(model.parameters(), options)
//   Sgd({{body.parameters(), /*learning_rate=*/0.001}, {head.parameters()}}, options)
struct ParameterGroups {
  ParameterGroups() = default;
  ParameterGroups(std::vector<Parameter> all) { list.push_back({std::move(all)}); }
  ParameterGroups(std::initializer_list<Parameter> all) : ParameterGroups(std::vector(all)) {}
  template <std::input_iterator Iterator>
  ParameterGroups(Iterator begin, Iterator end) : ParameterGroups(std::vector(begin, end)) {}
  ParameterGroups(std::vector<ParameterGroup> groups) : list(std::move(groups)) {}
  ParameterGroups(std::initializer_list<ParameterGroup> groups) : list(groups) {}

  std::vector<ParameterGroup> list;
};

// Updates initialised parameters from their gradients. All of its state is on the device, and is
// allocated by the constructor, so a step can be captured and a rewind can copy in place. It holds
// tensors, so destroy it before the runtime.
//
// One of your own declares its state in its constructor, and calls update_each() in step():
//
//   struct SignSgd : nn::Optimizer {
//     SignSgd(nn::ParameterGroups groups, double rate) : Optimizer("SignSgd", groups, rate) {
//       add_moment("sum");
//     }
//     void step() override {
//       update_each([](const Update& update) {
//         const Tensor& sum = update.moment("sum");
//         sum.copy_from((sum * 0.9 + update.grad).value());
//         const Variable sign = (sum > 0) - (sum < 0);
//         update.weight.add_in_place((-update.learning_rate * sign).value());
//       });
//     }
//   };
//
// Keep whatever changes between steps in that state. A number on the host is neither saved nor
// advanced by a replay.
class Optimizer {
 public:
  Optimizer(const Optimizer&) = delete;
  Optimizer& operator=(const Optimizer&) = delete;
  virtual ~Optimizer() = default;

  // Passes over a parameter that has no gradient. A pruned weight and its moments stay at zero.
  virtual void step() = 0;
  void zero_grad();

  // Each replay of a captured step sees the latest rates. Within the step, these two are refused.
  // A group that was given a rate of its own keeps its ratio to that of the optimiser's options, so
  // one schedule drives all groups, as PyTorch's LambdaLR does.
  void set_learning_rate(double rate);
  // Sets one group's rate, until the next set_learning_rate().
  void set_group_learning_rate(size_t group, double rate);
  // Gives one parameter a weight decay of its own. A step must then be captured again.
  void set_weight_decay(const Parameter& parameter, double weight_decay);
  // Zeroes the moments of pruned weights at once, after the masks or the state were changed.
  void apply_masks() const;

  // "learning_rate" for the first group, "learning_rate.1" and so on for the others, and PyTorch's
  // names after each parameter's, as in "fc.weight.momentum_buffer". The tensors are the live ones,
  // not copies: to restore a state, copy into them.
  NamedTensors state_dict() const { return state_; }

 protected:
  // One parameter's part in a step. Under FSDP, the weight, gradient and moments are this rank's
  // flat slices, so a rule that is not elementwise sees only a part of the layer.
  struct Update {
    // The tensor that add_moment() made under this name. Change it in place.
    const Tensor& moment(const std::string& name) const;

    const Parameter& parameter;
    Tensor weight;         // Change it in place.
    Tensor grad;           // Zero for pruned weights.
    Tensor learning_rate;  // Its group's: of rank 0, and in the weight's dtype.
    double weight_decay;
    Tensor steps;  // After add_step_counts(): int64 of rank 0, which counts this step too.
    NamedTensors moments;
  };

  // Errors start with `name`.
  Optimizer(std::string name, const ParameterGroups& groups, double learning_rate,
            double weight_decay = 0);

  // Of all groups, in their order.
  const std::vector<Parameter>& parameters() const { return parameters_; }
  void require_non_negative(const char* option, double value) const;

  // Gives each parameter a tensor of zeros shaped like its value, under this name.
  void add_moment(const std::string& name);
  // Gives each parameter an int64 "step", which counts its updates.
  void add_step_counts();
  // Enters any other tensor in the state dict.
  void add_state(const std::string& name, const Tensor& tensor);

  // Calls `rule` for each parameter that has a gradient, under NoGrad and with no Autocast. Then it
  // zeroes the pruned places of the weight and its moments, whatever the rule left there.
  void update_each(const std::function<void(const Update&)>& rule);

 private:
  friend class Adadelta;
  friend class Adam;
  friend class RMSprop;
  friend class Sgd;

  struct Group {
    Range members;  // Places in `parameters_`.
    Tensor learning_rate;
    std::optional<double> own_rate;  // As it was given.
  };

  // The step of a built-in optimiser: one launch of `call` for each group.
  template <class Call>
  void launch_fused(const Call& call);
  void count_step() const;
  double weight_decay_of(size_t index) const;

  std::string name_;
  double base_rate_;
  std::vector<Group> groups_;
  std::vector<Parameter> parameters_;
  // Shared with captured steps.
  std::shared_ptr<std::vector<double>> weight_decays_ = std::make_shared<std::vector<double>>();
  std::vector<std::string> moment_names_;
  std::vector<std::vector<Tensor>> moments_;  // Of each parameter.
  Tensor steps_;  // One for each parameter, since a parameter with no gradient skips a step.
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
  Sgd(const ParameterGroups& groups, const SgdOptions& options);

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
  explicit Adam(const ParameterGroups& groups, const AdamOptions& options = {});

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
  explicit Adadelta(const ParameterGroups& groups, const AdadeltaOptions& options = {});

  void step() override;

 private:
  AdadeltaOptions options_;
};

struct RMSpropOptions {
  double learning_rate = 1e-2;
  double alpha = 0.99;
  double epsilon = 1e-8;
  double weight_decay = 0;
  double momentum = 0;
  bool centered = false;
};

// As torch.optim.RMSprop. Each parameter has a `square_avg`; with momentum, a `momentum_buffer`;
// and if centered, a `grad_avg`.
class RMSprop final : public Optimizer {
 public:
  explicit RMSprop(const ParameterGroups& groups, const RMSpropOptions& options = {});

  void step() override;

 private:
  RMSpropOptions options_;
};

}  // namespace coppice::nn
