#include <algorithm>
#include <cmath>
#include <limits>
#include <vector>

#include "tensor/conformance/cases.h"

namespace coppice::conformance {
namespace {

// [outer, n, inner]
Shape lanes(Trial& trial) {
  if (trial.is_large()) {
    return trial.in_turn<Shape>({{1, 150001, 1}, {1, 20011, 10}, {3001, 49, 1}, {7, 49, 515}});
  }
  return {trial.between(1, 5), trial.awkward_size(), trial.flag(0) ? trial.awkward_size() : 1};
}

// [rows, n]
Shape rows(Trial& trial) {
  if (trial.is_large()) return trial.in_turn<Shape>({{12007, 10}, {23, 5003}});
  Shape shape = {trial.between(1, 19), trial.one_in(8) ? 1000 : trial.awkward_size()};
  if (trial.is_empty()) shape[trial.flag(0)] = 0;
  return shape;
}

void sum(Trial& trial) {
  Shape shape = lanes(trial);
  if (trial.is_empty()) shape[trial.in_turn({0, 1, 2})] = 0;
  const double scale = is_floating(trial.dtype()) && trial.one_in(2) ? -1.0 / 49 : 1;
  trial.note("scale {}", scale);
  const Operand& input = trial.input({.shape = shape, .huge_integers = true});
  const Operand& output = trial.output(
      {{shape[0], shape[2]}, trial.flag(1) ? trial.accumulator() : trial.dtype()}, sum_of_terms());
  trial.launch(kernel::Sum{scale, input, output});
}

void centered_sums(Trial& trial) {
  Shape shape = lanes(trial);
  if (trial.is_empty()) shape[trial.in_turn({0, 1, 2})] = 0;
  const Spec columns{{shape[0], shape[2]}, trial.accumulator()};
  const Operand& input = trial.input({shape});
  const Operand& center = trial.input(columns);
  const Operand* factor = trial.flag(1) ? &trial.input({shape}) : nullptr;
  std::vector<double> sum_sizes(columns.shape.count());
  std::vector<double> product_sizes(columns.shape.count());
  for (int64_t i = 0; i < shape.count(); ++i) {
    const int64_t column = i / (shape[1] * shape[2]) * shape[2] + i % shape[2];
    const double difference = input[i] - center[column];
    const double term = factor != nullptr ? (*factor)[i] : difference;
    sum_sizes[column] += std::abs(term);
    product_sizes[column] += std::abs(term * difference);
  }
  const auto output = [&](const std::vector<double>& sizes) -> View {
    return trial.output(columns, {[=](const Element& element) {
                          return same_sign_sum_roundings(shape[1]) * sizes[element.index];
                        }});
  };
  trial.launch(kernel::CenteredSums{input, center, factor != nullptr ? *factor : View{},
                                    output(sum_sizes), output(product_sizes)});
}

void cumulative_sum(Trial& trial) {
  Shape shape = lanes(trial);
  if (trial.is_empty()) shape[trial.in_turn({0, 1, 2})] = 0;
  const Operand& input = trial.input({.shape = shape, .huge_integers = shape[1] < 1000});
  trial.launch(
      kernel::CumulativeSum{trial.flag(1), input, trial.output({shape}, within_roundings(1))});
}

void sort(Trial& trial) {
  const Shape shape = rows(trial);
  const int64_t k = trial.flag(2) ? trial.between(0, shape[1]) : shape[1];
  Draw draw = trial.flag(0) ? trial.ties() : trial.ordinary();
  if (trial.flag(1)) draw = trial.with_specials(draw);
  const Operand& input = trial.input({.shape = shape, .huge_integers = true}, draw);
  const Operand& index = trial.output({{shape[0], k}, DType::kInt64}, exactly());
  trial.launch(kernel::Sort{trial.variant() == 1, input, index});
}

void find_extreme(Trial& trial) {
  Shape shape = lanes(trial);
  if (trial.is_empty()) shape[trial.flag(0) ? 0 : 2] = 0;
  const bool largest = trial.is_large() ? trial.one_in(2) : trial.flag(1);
  trial.note("{}", largest ? "largest" : "smallest");
  Draw draw = trial.flag(2) ? trial.ties() : trial.ordinary();
  if (trial.flag(3) || trial.is_large()) draw = trial.with_specials(draw, shape[1] / 8 + 2);
  const Operand& input = trial.input({.shape = shape, .huge_integers = true}, draw);
  const Operand& index = trial.output({{shape[0], shape[2]}, DType::kInt64}, exactly());
  trial.launch(kernel::FindExtreme{largest, input, index});
}

DType result_dtype(Trial& trial) {
  const bool narrows = trial.dtype() == DType::kFloat32 && trial.flag(1) && trial.flag(2);
  return narrows ? DType::kBFloat16 : trial.dtype();
}

void softmax(Trial& trial) {
  const Shape shape = rows(trial);
  const bool logarithm = trial.variant() == 1;
  if (logarithm) trial.note("log");
  // Far from 0, exp() overflows or underflows unless the row's largest is taken off first.
  const double centre = trial.in_turn({0.0, 200.0, -200.0});
  const bool masked = trial.flag(2);
  const int64_t padding = trial.flag(3) ? std::clamp<int64_t>(shape[1] - 1, 0, 3) : 0;
  const Operand& input = trial.input({shape}, [&](int64_t index) {
    const int64_t to_end = shape[1] - 1 - index % shape[1];
    if (to_end < padding) return std::nan("");
    if (masked && to_end > padding && trial.one_in(3))
      return -std::numeric_limits<double>::infinity();
    return centre + 4 * trial.noise();
  });
  const double of_sum = same_sign_sum_roundings(shape[1]);
  const Operand& output =
      trial.output({shape, result_dtype(trial)}, {[=](const Element& element) {
                     if (logarithm) return of_sum + 4 * element.size;
                     // exp() makes its argument's absolute error relative.
                     if (element.size == 0) return 0.0;
                     return element.size * (of_sum - 4 * std::log(element.size));
                   }});
  trial.launch(kernel::Softmax{logarithm, input, output, padding});
}

void softmax_backward(Trial& trial) {
  const Shape shape = rows(trial);
  const int64_t n = shape[1];
  const bool logarithm = trial.variant() == 1;
  if (logarithm) trial.note("log");
  const Operand& grad = trial.input({shape});
  const Operand& output = trial.input({shape}, [&](int64_t) {
    const double probability = (2 + trial.noise()) / 2 / static_cast<double>(n);
    return logarithm ? std::log(probability) : probability;
  });
  std::vector<double> row_magnitudes(shape[0]);
  for (int64_t i = 0; i < shape.count(); ++i) {
    row_magnitudes[i / n] += std::abs(grad[i] * (logarithm ? 1 : output[i]));
  }
  const auto slack = [=, &grad, &output](const Element& element) {
    const double g = std::abs(grad[element.index]);
    const double y = output[element.index];
    const double row = row_magnitudes[element.index / n];
    return kMixedSumRoundings * (logarithm ? g + std::exp(y) * row : y * (g + row));
  };
  trial.launch(kernel::SoftmaxBackward{logarithm, grad, output,
                                       trial.output({shape, result_dtype(trial)}, {slack})});
}

void label_rank(Trial& trial) {
  const Shape shape = rows(trial);
  Draw draw = trial.flag(0) ? trial.ties() : trial.ordinary();
  if (trial.flag(1)) draw = trial.with_specials(draw, 2);
  const Operand& scores = trial.input({shape}, draw);
  const Operand& labels = trial.input({{shape[0]}, DType::kInt64}, [&](int64_t) {
    const bool in_range = shape[1] > 0 && !trial.one_in(8);
    return static_cast<double>(in_range ? trial.between(0, shape[1] - 1)
                                        : trial.any_of<int64_t>({-1, shape[1], int64_t{1} << 32}));
  });
  const Operand& rank = trial.output({{shape[0]}, DType::kInt64}, exactly());
  trial.launch(kernel::LabelRank{scores, labels, rank});
}

}  // namespace

std::vector<Case> reduction_cases() {
  return {
      {"Sum", floating_or_int64(), sum, 1, 4},
      {"CenteredSums", floating(), centered_sums, 1, 4},
      {"CumulativeSum", floating_or_int64(), cumulative_sum},
      {"Sort", floating_or_int64(), sort, 2},
      {"FindExtreme", floating_or_int64(), find_extreme, 1, 4},
      {"Softmax", floating(), softmax, 2},
      {"SoftmaxBackward", floating(), softmax_backward, 2},
      {"LabelRank", floating(), label_rank},
  };
}

}  // namespace coppice::conformance
