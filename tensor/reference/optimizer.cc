#include <cmath>

#include "tensor/reference/families.h"
#include "tensor/reference/table.h"

// The algorithms as the documentation of torch.optim states them.
namespace coppice::reference {
namespace {

Row masked(const Row& values, const View& mask) {
  return mask ? Row((load_row(mask) == 0).select(0.0, values)) : values;
}

void store_masked(const View& target, const Row& values, const View& mask) {
  store(target, masked(values, mask));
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
      const Row grad = call.decoupled_decay ? load_row(update.grad) : decayed_grad(update);
      Row weight = load_row(update.weight);
      if (call.decoupled_decay) weight -= rate * update.weight_decay * weight;
      const Row m = call.beta1 * load_row(update.first_moment) + (1 - call.beta1) * grad;
      const Row v = call.beta2 * load_row(update.second_moment) + (1 - call.beta2) * grad.square();
      const Row m_hat = m / (1 - std::pow(call.beta1, steps));
      const Row v_hat = v / (1 - std::pow(call.beta2, steps));
      const Row step = m_hat / (v_hat.sqrt() + call.epsilon);
      store_masked(update.first_moment, m, update.mask);
      store_masked(update.second_moment, v, update.mask);
      store_masked(update.weight, weight - rate * step, update.mask);
    }
  }

  void run(const kernel::AdadeltaStep& call) override {
    const double rate = *call.learning_rate.as<double>();
    for (const kernel::ParameterUpdate& update : call.updates) {
      const Row grad = decayed_grad(update);
      const Row v = call.rho * load_row(update.first_moment) + (1 - call.rho) * grad.square();
      const Row u = load_row(update.second_moment);
      const Row step = ((u + call.epsilon) / (v + call.epsilon)).sqrt() * grad;
      store_masked(update.first_moment, v, update.mask);
      store_masked(update.second_moment, call.rho * u + (1 - call.rho) * step.square(),
                   update.mask);
      store_masked(update.weight, load_row(update.weight) - rate * step, update.mask);
    }
  }

  void run(const kernel::RmspropStep& call) override {
    const double rate = *call.learning_rate.as<double>();
    for (const kernel::ParameterUpdate& update : call.updates) {
      const Row grad = decayed_grad(update);
      const Row v = call.alpha * load_row(update.first_moment) + (1 - call.alpha) * grad.square();
      Row step = grad / (v.sqrt() + call.epsilon);
      if (update.second_moment) {
        step += call.momentum * load_row(update.second_moment);
        store_masked(update.second_moment, step, update.mask);
      }
      store_masked(update.first_moment, v, update.mask);
      store_masked(update.weight, load_row(update.weight) - rate * step, update.mask);
    }
  }

  void run(const kernel::BlendStep& call) override {
    const double keep = *call.keep.as<double>();
    for (const kernel::ParameterUpdate& update : call.updates) {
      Row blend = keep * load_row(update.weight);
      if (update.grad) blend += (1 - keep) * load_row(update.grad);
      store_masked(update.weight, blend, update.mask);
    }
  }

  void run(const kernel::GradientSquares& call) override {
    double sum = 0;
    for (const auto& [grad, mask] : call.gradients) {
      sum += masked(load_row(grad), mask).square().sum();
    }
    *call.sum.as<double>() = sum;
  }
};

}  // namespace

std::unique_ptr<kernel::OptimizerKernels> make_optimizer() { return std::make_unique<Optimizer>(); }

}  // namespace coppice::reference
