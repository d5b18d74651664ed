#include <cmath>
#include <vector>

#include "tensor/conformance/cases.h"

namespace coppice::conformance {
namespace {

constexpr double kRoundings = 8;  // Of the longest chain in these formulas.

// [rows, n]
Shape draw_shape(Trial& trial) {
  if (trial.is_large()) return trial.in_turn<Shape>({{197, 768}, {2503, 17}, {9, 5003}});
  return {trial.is_empty() ? 0 : trial.between(1, 40), trial.awkward_size()};
}

void layer_norm(Trial& trial) {
  const Shape shape = draw_shape(trial);
  const int64_t n = shape[1];
  const double epsilon = trial.any_of({1e-6, 0.1});
  // Far from 0, the mean of the squares less the square of the mean would cancel away.
  const double centre = trial.flag(0) ? 0.5 : trial.dtype() == DType::kBFloat16 ? 64 : 1024;
  const Operand& weight = trial.input({{n}, trial.accumulator()});
  const Operand& bias = trial.input({{n}, trial.accumulator()});
  const Operand& input = trial.input({shape}, trial.uniform(centre - 2, centre + 2));

  std::vector<double> deviations(shape[0]);
  for (int64_t row = 0; row < shape[0]; ++row) {
    double mean = 0;
    double variance = 0;
    for (int64_t i = 0; i < n; ++i) mean += input[row * n + i] / static_cast<double>(n);
    for (int64_t i = 0; i < n; ++i) variance += std::pow(input[row * n + i] - mean, 2);
    deviations[row] = std::sqrt(variance / static_cast<double>(n) + epsilon);
  }
  // The mean's error, in deviations, passes on to all else.
  const double of_sum = same_sign_sum_roundings(n);
  const auto of_row = [=](int64_t row) { return of_sum * (1 + (centre + 2) / deviations[row]); };
  const Spec per_row{{shape[0]}, trial.accumulator()};
  const Operand& mean =
      trial.output(per_row, {[=](const Element&) { return of_sum * (centre + 2); }});
  const Operand& inverse_deviation = trial.output(
      per_row, {[=](const Element& element) { return element.size * of_row(element.index); }});
  const auto slack = [=, &weight, &bias](const Element& element) {
    const double terms = std::abs(weight[element.index % n]) + std::abs(bias[element.index % n]);
    return of_row(element.index / n) * (terms + element.size);
  };
  trial.launch(kernel::LayerNorm{
      epsilon, weight, bias, input, {mean, inverse_deviation}, trial.output({shape}, {slack})});
}

void layer_norm_backward(Trial& trial) {
  const Shape shape = draw_shape(trial);
  const int64_t n = shape[1];
  const Spec per_row{{shape[0]}, trial.accumulator()};
  const Spec per_column{{n}, trial.accumulator()};
  const Operand& mean = trial.input(per_row);
  const Operand& scale = trial.input(per_row, trial.uniform(0.1, 3));
  const Operand& weight = trial.input(per_column);
  const Operand& input = trial.input({shape});
  const Operand& grad = trial.input({shape});

  const auto x_hat = [&, n](int64_t i) { return std::abs(input[i] - mean[i / n]) * scale[i / n]; };
  const auto g = [&, n](int64_t i) { return std::abs(grad[i] * weight[i % n]); };
  std::vector<double> shifts(shape[0]);
  std::vector<double> slopes(shape[0]);
  std::vector<double> weight_terms(n);
  std::vector<double> bias_terms(n);
  for (int64_t i = 0; i < shape.count(); ++i) {
    shifts[i / n] += g(i) / static_cast<double>(n);
    slopes[i / n] += g(i) * x_hat(i) / static_cast<double>(n);
    weight_terms[i % n] += std::abs(grad[i]) * x_hat(i);
    bias_terms[i % n] += std::abs(grad[i]);
  }
  const auto slack = [=, &scale](const Element& element) {
    const int64_t i = element.index;
    return (kMixedSumRoundings + kRoundings) * scale[i / n] *
           (g(i) + shifts[i / n] + x_hat(i) * slopes[i / n]);
  };
  const auto sum_of = [&](const std::vector<double>& terms) -> View {
    return trial.output(per_column, {[terms](const Element& element) {
                          return kMixedSumRoundings * terms[element.index];
                        }});
  };
  const Operand& grad_input = trial.output({shape}, {slack});
  trial.launch(kernel::LayerNormBackward{
      {mean, scale}, weight, input, grad, grad_input, sum_of(weight_terms), sum_of(bias_terms)});
}

}  // namespace

std::vector<Case> layer_norm_cases() {
  return {
      {"LayerNorm", floating(), layer_norm, 1, 3},
      {"LayerNormBackward", floating(), layer_norm_backward, 1, 3},
  };
}

}  // namespace coppice::conformance
