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
      weight_decays_(std::make_shared<std::vector<double>>(parameters_.size(), weight_decay)) {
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
  for (const auto& [parameter, moment] : moments_) parameter.zero_pruned(moment);
}

void Optimizer::require_non_negative(const char* option, double value) const {
  if (!std::isfinite(value) || value < 0) {
    refuse_fmt("{}: the {} must be finite and at least 0, not {}", name_, option, value);
  }
}

void Optimizer::add_state(const Parameter& owner, const std::string& name, const Tensor& tensor) {
  state_[owner.name() + '.' + name] = tensor;
}

std::vector<Tensor> Optimizer::add_moments(const std::string& name) {
  std::vector<Tensor> moments;
  moments.reserve(parameters_.size());
  for (const Parameter& parameter : parameters_) {
    const Tensor moment =
        Tensor::zeros(learning_rate_.runtime(), parameter.value().shape(),
                      {parameter.value().dtype(), Layout::kChannelsLast, Purpose::kOptimizer});
    add_state(parameter, name, moment);
    moments_.emplace_back(parameter, moment);
    moments.push_back(moment.flat());
  }
  return moments;
}

kernel::ParameterUpdate Optimizer::begin_update(size_t index) const {
  const Parameter& parameter = parameters_[index];
  parameter.note_masked_update();
  const double weight_decay = (*weight_decays_)[index];
  if (Runtime& runtime = learning_rate_.runtime(); runtime.is_capturing()) {
    CapturedStep::before_each_replay(
        runtime, [decays = weight_decays_, index, weight_decay, name = parameter.name()] {
          if ((*decays)[index] == weight_decay) return;
          fail_fmt(
              "CapturedStep::replay: the weight decay of {} has changed since the step was "
              "captured. Capture it again.",
              name);
        });
  }
  return {.weight_decay = weight_decay,
          .weight = parameter.value().flat(),
          .grad = parameter.unmasked_grad().flat(),
          .mask = parameter.mask().is_defined() ? parameter.mask().flat() : Tensor()};
}

}  // namespace coppice::nn
