#include <cmath>
#include <functional>
#include <vector>

#include "tensor/conformance/cases.h"

namespace coppice::conformance {
namespace {

constexpr double kRoundings = 8;  // Of the longest chain that ends in a moment.

// More parameters than one launch's arguments hold on a GPU, or a few long ones.
std::vector<int64_t> draw_lengths(Trial& trial) {
  if (trial.is_empty()) return std::vector<int64_t>(trial.in_turn({0, 1, 2}), 0);
  if (trial.is_large() && !trial.flag(0)) return {100003, 10, 40001};
  std::vector<int64_t> lengths(trial.is_large() ? 330 : trial.between(1, 5));
  for (int64_t& length : lengths) length = trial.one_in(8) ? 0 : trial.awkward_size();
  return lengths;
}

// What all optimisers have of one parameter.
struct Parameter {
  Parameter(Trial& trial, int64_t length)
      : spec{{length}},
        decay(trial.any_of({0.0, 5e-4, 0.1})),
        mask(trial.one_in(2) ? &trial.input({{length}, DType::kBool}) : nullptr),
        weight(trial.input(spec)),
        // Not even a NaN may get past the mask.
        grad(trial.input(spec, [&](int64_t i) {
          return is_pruned(i) && trial.one_in(4) ? std::nan("") : trial.noise();
        })) {}

  bool is_pruned(int64_t index) const { return mask != nullptr && (*mask)[index] == 0; }
  double grad_terms(int64_t i) const { return std::abs(grad[i]) + decay * std::abs(weight[i]); }

  // `terms` gives the size of what an element's new value is made of.
  void expect_change(Operand& operand, const std::function<double(int64_t)>& terms) const {
    operand.tolerance = Tolerance{[*this, terms](const Element& element) {
      return is_pruned(element.index) ? kExact : kRoundings * terms(element.index) + element.size;
    }};
  }

  kernel::ParameterUpdate update() const {
    return {.weight_decay = decay,
            .weight = weight,
            .grad = grad,
            .mask = mask != nullptr ? *mask : View{}};
  }

  Spec spec;
  double decay;
  const Operand* mask;
  Operand& weight;
  const Operand& grad;
};

const Operand& draw_rate(Trial& trial) {
  return trial.input({{}, DType::kFloat64}, trial.uniform(0.01, 0.5));
}

void sgd(Trial& trial) {
  const Operand& rate = draw_rate(trial);
  const double momentum = trial.in_turn({0.9, 0.5, 0.0});
  kernel::SgdStep step{rate, momentum, momentum > 0 && trial.one_in(2)};
  trial.note("momentum {}{}", momentum, step.nesterov ? " nesterov" : "");
  for (const int64_t length : draw_lengths(trial)) {
    const Parameter parameter(trial, length);
    kernel::ParameterUpdate& update = step.updates.emplace_back(parameter.update());
    Operand* velocity = momentum > 0 ? &trial.input(parameter.spec) : nullptr;
    const auto terms = [=](int64_t i) {
      return parameter.grad_terms(i) + (velocity != nullptr ? std::abs((*velocity)[i]) : 0);
    };
    parameter.expect_change(parameter.weight,
                            [=, &rate](int64_t i) { return 2 * rate[0] * terms(i); });
    if (velocity != nullptr) {
      parameter.expect_change(*velocity, terms);
      update.first_moment = *velocity;
    }
  }
  trial.launch(std::move(step));
}

void adam(Trial& trial) {
  const Operand& rate = draw_rate(trial);
  const double beta1 = trial.flag(0) ? 0.9 : 0.5;
  const double beta2 = trial.flag(1) ? 0.999 : 0.9;
  kernel::AdamStep step{rate, beta1, beta2, trial.flag(2) ? 1e-8 : 0.1, trial.one_in(2)};
  trial.note("betas {} {} epsilon {}{}", beta1, beta2, step.epsilon,
             step.decoupled_decay ? " decoupled" : "");
  for (const int64_t length : draw_lengths(trial)) {
    const Parameter parameter(trial, length);
    Operand& mean = trial.input(parameter.spec);
    Operand& square = trial.input(parameter.spec, trial.uniform(0.25, 2));
    const Operand& steps = trial.input(
        {{}, DType::kInt64}, [&](int64_t) { return trial.any_of({1.0, 2.0, 30.0, 100000.0}); });
    const double step_size =
        rate[0] * std::sqrt(1 - std::pow(beta2, steps[0])) / (1 - std::pow(beta1, steps[0]));
    const auto mean_terms = [=, &mean](int64_t i) {
      return parameter.grad_terms(i) + std::abs(mean[i]);
    };
    parameter.expect_change(mean, mean_terms);
    parameter.expect_change(square, [=, &square](int64_t i) {
      return square[i] + parameter.grad_terms(i) * parameter.grad_terms(i);
    });
    // Shrinking the weight rounds the factor and the product.
    const double shrinking = step.decoupled_decay ? 2 / kRoundings : 0;
    parameter.expect_change(parameter.weight, [=, &square](int64_t i) {
      return 3 * step_size * mean_terms(i) / std::sqrt(square[i]) +
             shrinking * std::abs(parameter.weight[i]);
    });
    kernel::ParameterUpdate& update = step.updates.emplace_back(parameter.update());
    update.first_moment = mean;
    update.second_moment = square;
    update.steps = steps;
  }
  trial.launch(std::move(step));
}

void adadelta(Trial& trial) {
  const Operand& rate = draw_rate(trial);
  kernel::AdadeltaStep step{rate, trial.flag(0) ? 0.9 : 0.5, trial.flag(1) ? 1e-6 : 0.1};
  trial.note("rho {} epsilon {}", step.rho, step.epsilon);
  for (const int64_t length : draw_lengths(trial)) {
    const Parameter parameter(trial, length);
    Operand& grad_square = trial.input(parameter.spec, trial.uniform(0.25, 2));
    Operand& step_square = trial.input(parameter.spec, trial.uniform(0.25, 2));
    const auto step_terms = [=, &grad_square, &step_square](int64_t i) {
      return 2 * parameter.grad_terms(i) * std::sqrt(step_square[i] / grad_square[i]);
    };
    parameter.expect_change(grad_square, [=, &grad_square](int64_t i) {
      return grad_square[i] + parameter.grad_terms(i) * parameter.grad_terms(i);
    });
    parameter.expect_change(step_square, [=, &step_square](int64_t i) {
      return step_square[i] + step_terms(i) * step_terms(i);
    });
    parameter.expect_change(parameter.weight,
                            [=, &rate](int64_t i) { return rate[0] * step_terms(i); });
    kernel::ParameterUpdate& update = step.updates.emplace_back(parameter.update());
    update.first_moment = grad_square;
    update.second_moment = step_square;
  }
  trial.launch(std::move(step));
}

void rmsprop(Trial& trial) {
  const Operand& rate = draw_rate(trial);
  kernel::RmspropStep step{rate, trial.flag(0) ? 0.99 : 0.5, trial.flag(1) ? 1e-8 : 0.1,
                           trial.in_turn({0.9, 0.5, 0.0})};
  trial.note("alpha {} epsilon {} momentum {}", step.alpha, step.epsilon, step.momentum);
  for (const int64_t length : draw_lengths(trial)) {
    const Parameter parameter(trial, length);
    kernel::ParameterUpdate& update = step.updates.emplace_back(parameter.update());
    Operand& square = trial.input(parameter.spec, trial.uniform(0.25, 2));
    Operand* velocity = step.momentum > 0 ? &trial.input(parameter.spec) : nullptr;
    const auto terms = [=, &square](int64_t i) {
      return 2 * parameter.grad_terms(i) / std::sqrt(square[i]) +
             (velocity != nullptr ? std::abs((*velocity)[i]) : 0);
    };
    parameter.expect_change(square, [=, &square](int64_t i) {
      return square[i] + parameter.grad_terms(i) * parameter.grad_terms(i);
    });
    parameter.expect_change(parameter.weight, [=, &rate](int64_t i) { return rate[0] * terms(i); });
    update.first_moment = square;
    if (velocity != nullptr) {
      parameter.expect_change(*velocity, terms);
      update.second_moment = *velocity;
    }
  }
  trial.launch(std::move(step));
}

void blend(Trial& trial) {
  const double keep = trial.in_turn({0.999, 0.3, 0.0, 1.0});
  trial.note("keep {}", keep);
  kernel::BlendStep step{trial.input({{}, DType::kFloat64}, [=](int64_t) { return keep; })};
  for (const int64_t length : draw_lengths(trial)) {
    const Parameter parameter(trial, length);
    parameter.expect_change(parameter.weight, [=](int64_t i) {
      return (keep * std::abs(parameter.weight[i]) + (1 - keep) * std::abs(parameter.grad[i])) / 2;
    });
    kernel::ParameterUpdate& update = step.updates.emplace_back(parameter.update());
    if (trial.one_in(3)) update.grad = {};
  }
  trial.launch(std::move(step));
}

void gradient_squares(Trial& trial) {
  kernel::GradientSquares call;
  int64_t terms = 0;
  for (const int64_t length : draw_lengths(trial)) {
    const kernel::ParameterUpdate update = Parameter(trial, length).update();
    call.gradients.push_back({update.grad, update.mask});
    terms += length;
  }
  call.sum = trial.output({{}, DType::kFloat64}, within_roundings(same_sign_sum_roundings(terms)));
  trial.launch(std::move(call));
}

}  // namespace

std::vector<Case> optimizer_cases() {
  return {{"SgdStep", accumulators(), sgd},
          {"AdamStep", accumulators(), adam},
          {"AdadeltaStep", accumulators(), adadelta},
          {"RmspropStep", accumulators(), rmsprop},
          {"BlendStep", accumulators(), blend},
          {"GradientSquares", accumulators(), gradient_squares}};
}

}  // namespace coppice::conformance
