#include "nn/optim/optimizer.h"

#include <algorithm>
#include <cmath>
#include <set>
#include <utility>

#include "base/text.h"
#include "tensor/captured_step.h"

namespace coppice::nn {

Optimizer::Optimizer(const char* name, std::vector<Parameter> parameters, double learning_rate,
                     double weight_decay)
    : name_(name),
      parameters_(std::move(parameters)),
      weight_decays_(std::make_shared<std::vector<double>>(parameters_.size(), weight_decay)),
      moments_(parameters_.size()) {
  require_non_negative("weight decay", weight_decay);
  if (parameters_.empty()) fail_fmt("{}: there are no parameters to train", name_);
  Runtime& runtime = parameters_.front().value().runtime();
  std::set<std::string> names;
  for (const Parameter& parameter : parameters_) {
    if (&parameter.value().runtime() != &runtime) {
      fail_fmt("{}: the parameters belong to different runtimes", name_);
    }
    if (!names.insert(parameter.name()).second) {
      fail_fmt(
          "{}: two parameters are named {}. List each once, and make separate models the children "
          "of one module.",
          name_, parameter.name());
    }
  }
  learning_rate_ =
      Tensor::empty(runtime, {}, {.dtype = DType::kFloat64, .purpose = Purpose::kOptimizer});
  state_["learning_rate"] = learning_rate_;
  set_learning_rate(learning_rate);
}

void Optimizer::zero_grad() {
  for (const Parameter& parameter : parameters_) parameter.zero_grad();
}

void Optimizer::set_learning_rate(double rate) {
  require_non_negative("learning rate", rate);
  learning_rate_.runtime().forbid_in_capture("sets the learning rate");
  learning_rate_.fill(rate);
}

void Optimizer::set_weight_decay(const Parameter& parameter, double weight_decay) {
  require_non_negative("weight decay", weight_decay);
  const auto found = std::ranges::find(parameters_, parameter);
  if (found == parameters_.end()) {
    fail_fmt("{}: {} is not one that it trains", name_, parameter.name());
  }
  (*weight_decays_)[found - parameters_.begin()] = weight_decay;
}

void Optimizer::apply_masks() const {
  for (size_t i = 0; i < parameters_.size(); ++i) {
    for (const Tensor& moment : moments_[i]) parameters_[i].zero_pruned(moment);
  }
}

void Optimizer::require_non_negative(const char* option, double value) const {
  if (!std::isfinite(value) || value < 0) {
    refuse_fmt("{}: the {} must be finite and at least 0, not {}", name_, option, value);
  }
}

void Optimizer::add_moment(const std::string& name) {
  for (size_t i = 0; i < parameters_.size(); ++i) {
    const Tensor& value = parameters_[i].value();
    state_[parameters_[i].name() + '.' + name] = moments_[i].emplace_back(
        Tensor::zeros(value.runtime(), value.shape(),
                      {value.dtype(), Layout::kChannelsLast, Purpose::kOptimizer}));
  }
}

void Optimizer::add_step_counts() {
  steps_ = Tensor::zeros(learning_rate_.runtime(), {std::ssize(parameters_)},
                         {.dtype = DType::kInt64, .purpose = Purpose::kOptimizer});
  for (int64_t i = 0; i < steps_.count(); ++i) {
    state_[parameters_[i].name() + ".step"] = steps_.select(0, i);
  }
}

void Optimizer::count_step() const {
  if (!steps_.is_defined()) return;
  const Tensor one = Tensor::full(steps_.runtime(), {}, 1, {DType::kInt64});
  if (std::ranges::all_of(parameters_, &Parameter::has_grad)) return steps_.add_in_place(one);
  for (int64_t i = 0; i < steps_.count(); ++i) {
    if (parameters_[i].has_grad()) steps_.select(0, i).add_in_place(one);
  }
}

// It is a number on the host, so a captured step keeps the one that it saw.
double Optimizer::weight_decay_of(size_t index) const {
  const double weight_decay = (*weight_decays_)[index];
  if (Runtime& runtime = learning_rate_.runtime(); runtime.is_capturing()) {
    CapturedStep::before_each_replay(
        runtime, [decays = weight_decays_, index, weight_decay, name = parameters_[index].name()] {
          if ((*decays)[index] == weight_decay) return;
          fail_fmt(
              "CapturedStep::replay: the weight decay of {} has changed since the step was "
              "captured. Capture it again.",
              name);
        });
  }
  return weight_decay;
}

template <class Call>
void Optimizer::launch_fused(Call call) {
  count_step();
  call.learning_rate = learning_rate_;
  for (int64_t i = 0; i < std::ssize(parameters_); ++i) {
    const Parameter& parameter = parameters_[i];
    if (!parameter.has_grad()) continue;
    parameter.note_masked_update();
    const std::vector<Tensor>& moments = moments_[i];
    call.updates.push_back(
        {.weight_decay = weight_decay_of(i),
         .weight = parameter.value().flat(),
         .grad = parameter.unmasked_grad().flat(),
         .first_moment = moments.empty() ? Tensor() : moments[0].flat(),
         .second_moment = moments.size() < 2 ? Tensor() : moments[1].flat(),
         .mask = parameter.mask().is_defined() ? parameter.mask().flat() : Tensor(),
         .steps = steps_.is_defined() ? steps_.select(0, i) : Tensor()});
  }
  learning_rate_.runtime().launch(std::move(call));
}

Sgd::Sgd(std::vector<Parameter> parameters, const SgdOptions& options)
    : Optimizer("Sgd", std::move(parameters), options.learning_rate, options.weight_decay),
      options_(options) {
  require_non_negative("momentum", options.momentum);
  if (options.momentum != 0) add_moment("momentum_buffer");
}

void Sgd::step() {
  launch_fused(kernel::SgdStep{.momentum = options_.momentum, .nesterov = options_.nesterov});
}

Adam::Adam(std::vector<Parameter> parameters, const AdamOptions& options)
    : Optimizer(options.decoupled_decay ? "AdamW" : "Adam", std::move(parameters),
                options.learning_rate, options.weight_decay),
      options_(options) {
  for (const double beta : {options.beta1, options.beta2}) {
    if (!(beta >= 0 && beta < 1)) refuse_fmt("Adam: a beta must be in [0, 1), not {}", beta);
  }
  require_non_negative("epsilon", options.epsilon);
  add_moment("exp_avg");
  add_moment("exp_avg_sq");
  add_step_counts();
}

void Adam::step() {
  launch_fused(kernel::AdamStep{.beta1 = options_.beta1,
                                .beta2 = options_.beta2,
                                .epsilon = options_.epsilon,
                                .decoupled_decay = options_.decoupled_decay});
}

Adadelta::Adadelta(std::vector<Parameter> parameters, const AdadeltaOptions& options)
    : Optimizer("Adadelta", std::move(parameters), options.learning_rate, options.weight_decay),
      options_(options) {
  if (!(options.rho >= 0 && options.rho <= 1)) {
    refuse_fmt("Adadelta: rho must be in [0, 1], not {}", options.rho);
  }
  require_non_negative("epsilon", options.epsilon);
  add_moment("square_avg");
  add_moment("acc_delta");
}

void Adadelta::step() {
  launch_fused(kernel::AdadeltaStep{.rho = options_.rho, .epsilon = options_.epsilon});
}

}  // namespace coppice::nn
