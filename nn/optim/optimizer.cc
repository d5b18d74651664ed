#include "nn/optim/optimizer.h"

#include <algorithm>
#include <cmath>
#include <set>
#include <utility>

#include "autograd/ops/ops.h"
#include "base/text.h"
#include "tensor/backend/backend.h"
#include "tensor/captured_step.h"

namespace coppice::nn {

namespace {

// It asks a frozen parameter too, so that a captured step notices a change.
bool is_due(const Parameter& parameter) {
  return parameter.requires_grad() && parameter.has_grad();
}

}  // namespace

Optimizer::Optimizer(std::string name, const ParameterGroups& groups, double learning_rate,
                     double weight_decay)
    : name_(std::move(name)), base_rate_(learning_rate) {
  require_non_negative("weight decay", weight_decay);
  require_non_negative("learning rate", learning_rate);
  for (const ParameterGroup& group : groups.list) {
    require_non_negative("weight decay", group.weight_decay.value_or(0));
    const int64_t begin = std::ssize(parameters_);
    parameters_.insert(parameters_.end(), group.parameters.begin(), group.parameters.end());
    weight_decays_->resize(parameters_.size(), group.weight_decay.value_or(weight_decay));
    groups_.push_back(
        {.members = {begin, std::ssize(parameters_)}, .own_rate = group.learning_rate});
  }
  if (parameters_.empty()) fail_fmt("{}: there are no parameters to train", name_);
  moments_.resize(parameters_.size());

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
  for (size_t i = 0; i < groups_.size(); ++i) {
    groups_[i].learning_rate =
        Tensor::empty(runtime, {}, {.dtype = DType::kFloat64, .purpose = Purpose::kOptimizer});
    add_state(i == 0 ? "learning_rate" : fmt::format("learning_rate.{}", i),
              groups_[i].learning_rate);
    set_group_learning_rate(i, groups_[i].own_rate.value_or(learning_rate));
  }
}

// It writes no zeros: the gradients count as absent, and the next backward overwrites them.
void Optimizer::zero_grad() {
  for (const Parameter& parameter : parameters_) parameter.zero_grad();
}

void Optimizer::set_learning_rate(double rate) {
  require_non_negative("learning rate", rate);
  const auto has_own_rate = [](const Group& group) { return group.own_rate.has_value(); };
  const auto has_base_rate = [&](const Group& group) {
    return group.own_rate.value_or(base_rate_) == base_rate_;
  };
  // If no group has that rate, it is most likely a default that nobody has thought of.
  if (std::ranges::any_of(groups_, has_own_rate) &&
      (base_rate_ == 0 || std::ranges::none_of(groups_, has_base_rate))) {
    fail_fmt(
        "{}: set_learning_rate() keeps each group's ratio to the rate in the options, which is {}. "
        "Give one group's rate there, or call set_group_learning_rate().",
        name_, base_rate_);
  }
  for (size_t i = 0; i < groups_.size(); ++i) {
    const std::optional<double>& own_rate = groups_[i].own_rate;
    set_group_learning_rate(i, own_rate ? *own_rate * (rate / base_rate_) : rate);
  }
}

void Optimizer::set_group_learning_rate(size_t group, double rate) {
  if (group >= groups_.size()) fail_fmt("{}: it has no group number {}", name_, group);
  require_non_negative("learning rate", rate);
  groups_[group].learning_rate.runtime().forbid_in_capture("sets the learning rate");
  groups_[group].learning_rate.fill(rate);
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

void Optimizer::add_state(const std::string& name, const Tensor& tensor) {
  if (!state_.emplace(name, tensor).second) fail_fmt("{}: its state has {} twice", name_, name);
}

void Optimizer::add_moment(const std::string& name) {
  // FSDP finds a moment's parameter by dropping what follows the last dot.
  if (name.empty() || name.find_first_of("./") != std::string::npos) {
    fail_fmt("{}: '{}' cannot name a moment: it must not be empty or hold a dot or slash", name_,
             name);
  }
  moment_names_.push_back(name);
  for (size_t i = 0; i < parameters_.size(); ++i) {
    const Tensor& value = parameters_[i].value();
    moments_[i].push_back(
        Tensor::zeros(value.runtime(), value.shape(),
                      {value.dtype(), Layout::kChannelsLast, Purpose::kOptimizer}));
    add_state(parameters_[i].name() + '.' + name, moments_[i].back());
  }
}

void Optimizer::add_step_counts() {
  steps_ = Tensor::zeros(parameters_.front().value().runtime(), {std::ssize(parameters_)},
                         {.dtype = DType::kInt64, .purpose = Purpose::kOptimizer});
  for (int64_t i = 0; i < steps_.count(); ++i) {
    add_state(parameters_[i].name() + ".step", steps_.select(0, i));
  }
}

void Optimizer::count_step() const {
  if (!steps_.is_defined()) return;
  const Tensor one = Tensor::full(steps_.runtime(), {}, 1, {DType::kInt64});
  if (std::ranges::all_of(parameters_, is_due)) return steps_.add_in_place(one);
  for (int64_t i = 0; i < steps_.count(); ++i) {
    if (is_due(parameters_[i])) steps_.select(0, i).add_in_place(one);
  }
}

// It is a number on the host, so a captured step keeps the one that it saw.
double Optimizer::weight_decay_of(size_t index) const {
  const double weight_decay = (*weight_decays_)[index];
  if (Runtime& runtime = parameters_[index].value().runtime(); runtime.is_capturing()) {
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

const Tensor& Optimizer::Update::moment(const std::string& name) const {
  const auto found = moments.find(name);
  if (found == moments.end()) {
    fail_fmt("Optimizer: there is no moment '{}'. Call add_moment() in the constructor.", name);
  }
  return found->second;
}

void Optimizer::update_each(const std::function<void(const Update&)>& rule) {
  Runtime& runtime = parameters_.front().value().runtime();
  const NoGrad no_grad(runtime);
  const Autocast no_autocast(runtime, DType::kFloat32);
  count_step();
  for (const Group& group : groups_) {
    for (int64_t i = group.members.begin; i < group.members.end; ++i) {
      const Parameter& parameter = parameters_[i];
      if (!is_due(parameter)) continue;
      parameter.apply_mask();
      const Tensor& mask = parameter.mask();
      const Tensor grad = parameter.unmasked_grad();
      Update update{.parameter = parameter,
                    .weight = parameter.value(),
                    .grad = mask.is_defined() ? where(mask, grad, 0).value() : grad,
                    .learning_rate = group.learning_rate.to(grad.dtype()),
                    .weight_decay = weight_decay_of(i),
                    .steps = steps_.is_defined() ? steps_.select(0, i) : Tensor()};
      for (size_t j = 0; j < moment_names_.size(); ++j)
        update.moments[moment_names_[j]] = moments_[i][j];
      rule(update);
      for (const Tensor& moment : moments_[i]) parameter.zero_pruned(moment);
      parameter.zero_pruned(parameter.value());
      parameter.note_masked_update();
    }
  }
}

template <class Call>
void Optimizer::launch_fused(const Call& call) {
  count_step();
  for (const Group& group : groups_) {
    Call own = call;
    own.learning_rate = group.learning_rate;
    for (int64_t i = group.members.begin; i < group.members.end; ++i) {
      const Parameter& parameter = parameters_[i];
      if (!is_due(parameter)) continue;
      parameter.note_masked_update();
      const std::vector<Tensor>& moments = moments_[i];
      own.updates.push_back(
          {.weight_decay = weight_decay_of(i),
           .weight = parameter.value().flat(),
           .grad = parameter.unmasked_grad().flat(),
           .first_moment = moments.empty() ? Tensor() : moments[0].flat(),
           .second_moment = moments.size() < 2 ? Tensor() : moments[1].flat(),
           .mask = parameter.mask().is_defined() ? parameter.mask().flat() : Tensor(),
           .steps = steps_.is_defined() ? steps_.select(0, i) : Tensor()});
    }
    group.learning_rate.runtime().launch(std::move(own));
  }
}

Sgd::Sgd(const ParameterGroups& groups, const SgdOptions& options)
    : Optimizer("Sgd", groups, options.learning_rate, options.weight_decay), options_(options) {
  require_non_negative("momentum", options.momentum);
  if (options.momentum != 0) add_moment("momentum_buffer");
}

void Sgd::step() {
  launch_fused(kernel::SgdStep{.momentum = options_.momentum, .nesterov = options_.nesterov});
}

Adam::Adam(const ParameterGroups& groups, const AdamOptions& options)
    : Optimizer(options.decoupled_decay ? "AdamW" : "Adam", groups, options.learning_rate,
                options.weight_decay),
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

Adadelta::Adadelta(const ParameterGroups& groups, const AdadeltaOptions& options)
    : Optimizer("Adadelta", groups, options.learning_rate, options.weight_decay),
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

RMSprop::RMSprop(const ParameterGroups& groups, const RMSpropOptions& options)
    : Optimizer("RMSprop", groups, options.learning_rate, options.weight_decay), options_(options) {
  if (!(options.alpha >= 0 && options.alpha <= 1)) {
    refuse_fmt("RMSprop: alpha must be in [0, 1], not {}", options.alpha);
  }
  require_non_negative("epsilon", options.epsilon);
  require_non_negative("momentum", options.momentum);
  add_moment("square_avg");
  if (options.momentum != 0) add_moment("momentum_buffer");
  if (options.centered) add_moment("grad_avg");
}

void RMSprop::step() {
  if (!options_.centered) {
    return launch_fused(kernel::RmspropStep{
        .alpha = options_.alpha, .epsilon = options_.epsilon, .momentum = options_.momentum});
  }
  // The fused kernels have room for two moments, and this rarer form may have three.
  update_each([this](const Update& update) {
    const auto blend = [&](const char* name, double keep, const Variable& addend) -> Variable {
      update.moment(name).copy_from((update.moment(name) * keep + addend).value());
      return update.moment(name);
    };
    const double alpha = options_.alpha;
    const Variable grad = update.grad + update.weight * update.weight_decay;
    const Variable square = blend("square_avg", alpha, (1 - alpha) * grad * grad);
    const Variable average = blend("grad_avg", alpha, (1 - alpha) * grad);
    // Rounding can take the variance of a steady gradient below 0.
    Variable change = grad / (sqrt(relu(square - average * average)) + options_.epsilon);
    if (options_.momentum != 0) change = blend("momentum_buffer", options_.momentum, change);
    update.weight.add_in_place((-update.learning_rate * change).value());
  });
}

}  // namespace coppice::nn
