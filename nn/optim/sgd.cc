#include "nn/optim/sgd.h"

#include <utility>

namespace coppice::nn {

Sgd::Sgd(std::vector<Parameter> parameters, const SgdOptions& options)
    : Optimizer("Sgd", std::move(parameters), options.learning_rate, options.weight_decay),
      options_(options) {
  require_non_negative("momentum", options.momentum);
  if (options.momentum != 0) velocities_ = add_moments("momentum_buffer");
}

void Sgd::step() {
  kernel::SgdStep call{.learning_rate = learning_rate(),
                       .momentum = options_.momentum,
                       .nesterov = options_.nesterov};
  for (size_t i = 0; i < parameters().size(); ++i) {
    if (!parameters()[i].has_grad()) continue;
    auto& update = call.updates.emplace_back(begin_update(i));
    if (!velocities_.empty()) update.first_moment = velocities_[i];
  }
  learning_rate().runtime().launch(std::move(call));
}

}  // namespace coppice::nn
