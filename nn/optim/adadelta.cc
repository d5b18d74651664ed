#include "nn/optim/adadelta.h"

#include <utility>

#include "base/text.h"

namespace coppice::nn {

Adadelta::Adadelta(std::vector<Parameter> parameters, const AdadeltaOptions& options)
    : Optimizer("Adadelta", std::move(parameters), options.learning_rate, options.weight_decay),
      options_(options) {
  if (!(options.rho >= 0 && options.rho <= 1)) {
    refuse_fmt("Adadelta: rho must be in [0, 1], not {}", options.rho);
  }
  require_non_negative("epsilon", options.epsilon);
  grad_squares_ = add_moments("square_avg");
  step_squares_ = add_moments("acc_delta");
}

void Adadelta::step() {
  kernel::AdadeltaStep call{
      .learning_rate = learning_rate(), .rho = options_.rho, .epsilon = options_.epsilon};
  for (size_t i = 0; i < parameters().size(); ++i) {
    if (!parameters()[i].has_grad()) continue;
    auto& update = call.updates.emplace_back(begin_update(i));
    update.first_moment = grad_squares_[i];
    update.second_moment = step_squares_[i];
  }
  learning_rate().runtime().launch(std::move(call));
}

}  // namespace coppice::nn
