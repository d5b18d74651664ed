#include "nn/optim/adam.h"

#include <algorithm>
#include <utility>

#include "base/text.h"

namespace coppice::nn {

Adam::Adam(std::vector<Parameter> parameters, const AdamOptions& options)
    : Optimizer(options.decoupled_decay ? "AdamW" : "Adam", std::move(parameters),
                options.learning_rate, options.weight_decay),
      options_(options) {
  for (const double beta : {options.beta1, options.beta2}) {
    if (!(beta >= 0 && beta < 1)) refuse_fmt("Adam: a beta must be in [0, 1), not {}", beta);
  }
  require_non_negative("epsilon", options.epsilon);
  means_ = add_moments("exp_avg");
  squares_ = add_moments("exp_avg_sq");
  const int64_t count = std::ssize(means_);
  steps_ = Tensor::zeros(learning_rate().runtime(), {count},
                         {.dtype = DType::kInt64, .purpose = Purpose::kOptimizer});
  for (int64_t i = 0; i < count; ++i) add_state(this->parameters()[i], "step", steps_.select(0, i));
}

void Adam::count_step() {
  const Tensor one = Tensor::full(steps_.runtime(), {}, 1, {DType::kInt64});
  if (std::ranges::all_of(parameters(), &Parameter::has_grad)) return steps_.add_in_place(one);
  for (int64_t i = 0; i < steps_.count(); ++i) {
    if (parameters()[i].has_grad()) steps_.select(0, i).add_in_place(one);
  }
}

void Adam::step() {
  count_step();
  kernel::AdamStep call{.learning_rate = learning_rate(),
                        .beta1 = options_.beta1,
                        .beta2 = options_.beta2,
                        .epsilon = options_.epsilon,
                        .decoupled_decay = options_.decoupled_decay};
  for (int64_t i = 0; i < steps_.count(); ++i) {
    if (!parameters()[i].has_grad()) continue;
    auto& update = call.updates.emplace_back(begin_update(i));
    update.first_moment = means_[i];
    update.second_moment = squares_[i];
    update.steps = steps_.select(0, i);
  }
  steps_.runtime().launch(std::move(call));
}

}  // namespace coppice::nn
