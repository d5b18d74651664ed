#include "apps/train/update_rule.h"

#include <algorithm>
#include <array>
#include <string_view>

#include "apps/train/freezing.h"
#include "base/text.h"
#include "nn/optim/clip.h"
#include "nn/optim/optimizer.h"

namespace coppice::app {
namespace {

std::unique_ptr<nn::Optimizer> make_optimizer(const TrainingOptions& options,
                                              const std::vector<nn::Parameter>& parameters) {
  if (options.optimizer == OptimizerKind::kSgd) {
    return std::make_unique<nn::Sgd>(parameters, nn::SgdOptions{.learning_rate = *options.lr,
                                                                .momentum = options.momentum,
                                                                .nesterov = options.nesterov});
  }
  if (options.optimizer == OptimizerKind::kAdadelta) {
    nn::AdadeltaOptions adadelta{.learning_rate = *options.lr};
    adadelta.epsilon = options.eps.value_or(adadelta.epsilon);
    return std::make_unique<nn::Adadelta>(parameters, adadelta);
  }
  if (options.optimizer == OptimizerKind::kRmsProp) {
    // With the constants of torchvision's train.py, which are not PyTorch's defaults.
    return std::make_unique<nn::RMSprop>(parameters,
                                         nn::RMSpropOptions{.learning_rate = *options.lr,
                                                            .alpha = 0.9,
                                                            .epsilon = options.eps.value_or(0.0316),
                                                            .momentum = options.momentum});
  }
  nn::AdamOptions adam{.learning_rate = *options.lr,
                       .decoupled_decay = options.optimizer == OptimizerKind::kAdamW};
  adam.epsilon = options.eps.value_or(adam.epsilon);
  if (!options.betas.empty()) {
    adam.beta1 = options.betas.at(0);
    adam.beta2 = options.betas.at(1);
  }
  return std::make_unique<nn::Adam>(parameters, adam);
}

// The groups are torchvision's, and take precedence in its order.
double weight_decay_of(const std::string& name, const std::vector<nn::Parameter>& parameters,
                       const TrainingOptions& options) {
  const std::string layer = name.substr(0, name.rfind('.') + 1);
  const std::string role = name.substr(layer.size());
  const bool is_embedding =
      role == "class_token" || role == "pos_embedding" || role == "position_embedding";
  // Only a norm layer has a vector for a weight. This finds those of a user's own making too.
  const auto weight = std::ranges::find(parameters, layer + "weight", &nn::Parameter::name);
  const bool is_norm = weight != parameters.end() && weight->shape().rank() == 1;

  if (role == "bias" && options.bias_weight_decay) return *options.bias_weight_decay;
  if (is_embedding && options.transformer_embedding_decay)
    return *options.transformer_embedding_decay;
  if (is_norm && options.norm_weight_decay) return *options.norm_weight_decay;
  return options.weight_decay;
}

using Curve = nn::Schedule::Shape;

Curve curve_of(Scheduler scheduler) {
  switch (scheduler) {
    case Scheduler::kCosine:
    case Scheduler::kCosineAnnealingLr: return Curve::kCosine;
    case Scheduler::kMultiStep: return Curve::kMultiStep;
    case Scheduler::kTriangular: return Curve::kTriangular;
    case Scheduler::kOneCycle: return Curve::kOneCycle;
    case Scheduler::kConstant: return Curve::kConstant;
    default: return Curve::kStep;
  }
}

}  // namespace

UpdateRule::UpdateRule(const TrainingOptions& options, const nn::Module& model,
                       const std::vector<nn::Parameter>* own)
    : model_(model), largest_norm_(options.clip_grad_norm), frozen_(frozen_state(options, model)) {
  const std::vector<nn::Parameter> parameters = model.parameters();
  std::vector<nn::Parameter> trained = own != nullptr ? *own : parameters;
  std::erase_if(trained, [&](const nn::Parameter& each) { return frozen_.contains(each.name()); });
  optimizer_ = make_optimizer(options, trained);
  for (const nn::Parameter& parameter : trained) {
    optimizer_->set_weight_decay(parameter, weight_decay_of(parameter.name(), parameters, options));
  }
  if (options.model_ema) average_ = std::make_unique<nn::MovingAverage>(model);
}

void UpdateRule::clip_gradients() const {
  if (largest_norm_) nn::clip_grad_norm(model_.parameters(), *largest_norm_);
}

void UpdateRule::reset() {
  for (const auto& [name, tensor] : optimizer_->state_dict()) tensor.fill(0);
  if (average_) average_->update(0);
}

void UpdateRule::update_average(double decay) const {
  average_->update(decay);
  if (frozen_.empty()) return;
  // Rounding would move even the average of a constant.
  const NamedTensors& averages = average_->state_dict();
  for (const auto& [name, tensor] : frozen_) averages.at(name).copy_from(tensor);
}

NamedTensors UpdateRule::state() const {
  NamedTensors state;
  for (const auto& [name, tensor] : optimizer_->state_dict()) state["optimizer/" + name] = tensor;
  if (!average_) return state;
  for (const auto& [name, tensor] : average_->state_dict()) state["average/" + name] = tensor;
  return state;
}

void UpdateRule::apply_masks() const {
  model_.apply_masks();
  optimizer_->apply_masks();
  if (average_) average_->apply_masks();
}

nn::Schedule make_schedule(const TrainingOptions& options, int64_t steps_per_epoch) {
  return {
      .base_rate = *options.lr,
      .epochs = options.epochs,
      .steps_per_epoch = steps_per_epoch,
      .shape = curve_of(options.lr_scheduler),
      .by_epoch = options.lr_scheduler >= Scheduler::kStepLr,  // torchvision's.
      .warmup_epochs = options.lr_warmup_epochs,
      .warmup_factor = options.lr_warmup_decay,
      .warmup_rises = options.lr_warmup_method == Warmup::kLinear,
      .least_rate = options.lr_min,
      .gamma = options.lr_gamma,
      .step_epochs = options.lr_scheduler == Scheduler::kExponentialLr ? 1 : options.lr_step_size,
      .milestones = {options.lr_milestones.begin(), options.lr_milestones.end()}};
}

std::optional<double> average_decay_at(const TrainingOptions& options, int64_t step,
                                       int64_t steps_per_epoch) {
  if (!options.model_ema || step % steps_per_epoch % options.model_ema_steps != 0) return {};
  // Through the warm-up, and at the first update after it, the average is only a copy.
  if (step <= options.lr_warmup_epochs * steps_per_epoch) return 0;
  // This makes the average span the same share of any run, however many updates it has.
  const double adjustment = static_cast<double>(options.batch_size * options.model_ema_steps) /
                            static_cast<double>(options.epochs);
  return 1 - std::min(1.0, (1 - options.model_ema_decay) * adjustment);
}

}  // namespace coppice::app
