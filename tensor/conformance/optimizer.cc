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

// What both optimisers have of one parameter.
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
  trial.note("momentum ", momentum, step.nesterov ? " nesterov" : "");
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
  kernel::AdamStep step{rate, beta1, beta2, trial.flag(2) ? 1e-8 : 0.1};
  trial.note("betas ", beta1, ' ', beta2, " epsilon ", step.epsilon);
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
    parameter.expect_change(parameter.weight, [=, &square](int64_t i) {
      return 3 * step_size * mean_terms(i) / std::sqrt(square[i]);
    });
    kernel::ParameterUpdate& update = step.updates.emplace_back(parameter.update());
    update.first_moment = mean;
    update.second_moment = square;
    update.steps = steps;
  }
  trial.launch(std::move(step));
}

}  // namespace

std::vector<Case> optimizer_cases() {
  return {{"SgdStep", accumulators(), sgd}, {"AdamStep", accumulators(), adam}};
}

}  // namespace coppice::conformance
