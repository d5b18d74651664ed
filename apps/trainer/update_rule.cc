#include "apps/trainer/update_rule.h"

#include <algorithm>

#include "nn/optim/adadelta.h"
#include "nn/optim/adam.h"
#include "nn/optim/clip.h"
#include "nn/optim/sgd.h"

namespace coppice::app {
namespace {

std::unique_ptr<nn::Optimizer> make_optimizer(const Options& options,
                                              const std::vector<nn::Parameter>& parameters) {
  if (options.optimizer == "sgd") {
    return std::make_unique<nn::Sgd>(parameters, nn::SgdOptions{.learning_rate = *options.lr,
                                                                .momentum = options.momentum,
                                                                .nesterov = options.nesterov});
  }
  if (options.optimizer == "adadelta") {
    nn::AdadeltaOptions adadelta{.learning_rate = *options.lr};
    adadelta.epsilon = options.eps.value_or(adadelta.epsilon);
    return std::make_unique<nn::Adadelta>(parameters, adadelta);
  }
  nn::AdamOptions adam{.learning_rate = *options.lr,
                       .decoupled_decay = options.optimizer == "adamw"};
  adam.epsilon = options.eps.value_or(adam.epsilon);
  if (!options.betas.empty()) {
    adam.beta1 = options.betas.at(0);
    adam.beta2 = options.betas.at(1);
  }
  return std::make_unique<nn::Adam>(parameters, adam);
}

// The groups are torchvision's, and take precedence in its order.
double weight_decay_of(const std::string& name, const std::vector<nn::Parameter>& parameters,
                       const Options& options) {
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

}  // namespace

UpdateRule::UpdateRule(const Options& options, const nn::Module& model)
    : model_(model), largest_norm_(options.clip_grad_norm) {
  const std::vector<nn::Parameter> parameters = model.parameters();
  optimizer_ = make_optimizer(options, parameters);
  for (const nn::Parameter& parameter : parameters) {
    optimizer_->set_weight_decay(parameter, weight_decay_of(parameter.name(), parameters, options));
  }
  if (options.model_ema) average_ = std::make_unique<nn::MovingAverage>(model);
}

void UpdateRule::step() {
  if (largest_norm_) nn::clip_grad_norm(model_.parameters(), *largest_norm_);
  optimizer_->step();
}

void UpdateRule::reset() {
  for (const auto& [name, tensor] : optimizer_->state_dict()) tensor.fill(0);
  if (average_) average_->update(0);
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

}  // namespace coppice::app
