#include <cmath>

#include "tensor/reference/families.h"
#include "tensor/reference/table.h"

// The algorithms as the documentation of torch.optim.SGD and torch.optim.Adam states them.
namespace coppice::reference {
namespace {

void store_masked(const View& target, Row values, const View& mask) {
  if (mask) values = (load_row(mask) == 0).select(0.0, values);
  store(target, values);
}

Row decayed_grad(const kernel::ParameterUpdate& update) {
  return load_row(update.grad) + update.weight_decay * load_row(update.weight);
}

class Optimizer final : public kernel::OptimizerKernels {
  void run(const kernel::SgdStep& call) override {
    const double rate = *call.learning_rate.as<double>();
    for (const kernel::ParameterUpdate& update : call.updates) {
      Row step = decayed_grad(update);
      if (update.first_moment) {
        const Row velocity = call.momentum * load_row(update.first_moment) + step;
        step = call.nesterov ? Row(step + call.momentum * velocity) : velocity;
        store_masked(update.first_moment, velocity, update.mask);
      }
      store_masked(update.weight, load_row(update.weight) - rate * step, update.mask);
    }
  }

  void run(const kernel::AdamStep& call) override {
    const double rate = *call.learning_rate.as<double>();
    for (const kernel::ParameterUpdate& update : call.updates) {
      const auto steps = static_cast<double>(*update.steps.as<int64_t>());
      const Row grad = decayed_grad(update);
      const Row m = call.beta1 * load_row(update.first_moment) + (1 - call.beta1) * grad;
      const Row v = call.beta2 * load_row(update.second_moment) + (1 - call.beta2) * grad.square();
      const Row m_hat = m / (1 - std::pow(call.beta1, steps));
      const Row v_hat = v / (1 - std::pow(call.beta2, steps));
      const Row step = m_hat / (v_hat.sqrt() + call.epsilon);
      store_masked(update.first_moment, m, update.mask);
      store_masked(update.second_moment, v, update.mask);
      store_masked(update.weight, load_row(update.weight) - rate * step, update.mask);
    }
  }
};

}  // namespace

std::unique_ptr<kernel::OptimizerKernels> make_optimizer() { return std::make_unique<Optimizer>(); }

}  // namespace coppice::reference
