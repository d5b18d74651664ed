#include <cmath>
#include <vector>

#include "tensor/conformance/cases.h"

namespace coppice::conformance {
namespace {

constexpr double kRoundings = 8;  // Of the longest chain in these formulas.

// [rows, channels]
Shape draw_shape(Trial& trial) {
  if (trial.is_large()) return trial.in_turn<Shape>({{20011, 16}, {1201, 100}, {67, 2048}});
  const auto channels = trial.in_turn<int64_t>({1, 3, 16, 17, 64, 100, 2048});
  if (trial.is_empty()) return {0, channels};
  return {channels == 2048 ? trial.between(1, 3) : trial.awkward_size(), channels};
}

// The same, or with its rows interleaved.
Shape draw_shape(Trial& trial, int64_t lanes) {
  const Shape shape = draw_shape(trial);
  return lanes == 1 ? shape : Shape{(shape[0] + lanes - 1) / lanes, shape[1], lanes};
}

Shape draw_gated_shape(Trial& trial) {
  const Shape shape = draw_shape(trial);
  return {shape[0], (shape[1] + 7) / 8 * 8};
}

// In some trials the mean dwarfs the deviation, as far as the dtype can still show both.
double draw_centre(Trial& trial) {
  if (!trial.one_in(3)) return 0.5;
  trial.note("far from 0");
  return trial.dtype() == DType::kBFloat16 ? 64 : 4096;
}

// An input, with statistics that are about its own.
struct Batch {
  Batch(Trial& trial, int64_t lane_count, bool gated = false)
      : lanes(lane_count),
        shape(gated ? draw_gated_shape(trial) : draw_shape(trial, lanes)),
        per_channel{{shape[1]}, trial.accumulator()},
        epsilon(trial.any_of({1e-5, 0.1})),
        centre(draw_centre(trial)),
        mean(trial.input(per_channel, trial.uniform(centre - 1, centre + 1))),
        variance(trial.input(per_channel, trial.uniform(0.01, 2))),
        input(trial.input({shape}, trial.uniform(centre - 2, centre + 2))) {}

  kernel::ChannelStatistics statistics() const { return {mean, variance, epsilon}; }
  int64_t channel(int64_t index) const { return index / lanes % shape[1]; }
  double deviation(int64_t index) const { return std::sqrt(variance[channel(index)] + epsilon); }
  // The size of x_hat's terms. A back end may scale them before it subtracts, as PyTorch does.
  double x_hat_terms(int64_t index) const {
    return (std::abs(input[index]) + std::abs(mean[channel(index)])) / deviation(index);
  }

  Spec gates() const { return {{shape[0], shape[1] / 8}, DType::kUInt8}; }

  int64_t lanes;
  Shape shape;
  Spec per_channel;
  double epsilon;
  double centre;
  const Operand& mean;
  const Operand& variance;
  const Operand& input;
};

kernel::Activation draw_activation(Trial& trial) {
  const int64_t number = trial.between(0, 3);
  trial.note("activation {}", number);
  return static_cast<kernel::Activation>(number);
}

void channel_moments(Trial& trial, int64_t lanes) {
  const Shape shape = draw_shape(trial, lanes);
  const double centre = draw_centre(trial);
  const Operand& input = trial.input({shape}, trial.uniform(centre - 2, centre + 2));
  const double roundings = same_sign_sum_roundings(shape[0] * lanes);
  const Spec per_channel{{shape[1]}, trial.accumulator()};
  const Operand& mean = trial.output(
      per_channel, {[=](const Element& element) { return roundings * (element.size + 1); }});
  // A stable method errs in proportion to mean x deviation. The mean of the squares less the square
  // of the mean errs in proportion to mean x mean (Chan, Golub and LeVeque, 1983).
  const Operand& variance = trial.output(per_channel, {[=](const Element& element) {
                                           return roundings * (element.size + 1) + 8 * centre;
                                         }});
  kernel::ChannelMoments call{input, mean, variance};
  if (trial.variant() == 1 && shape[0] * lanes >= 2) {
    const double momentum = trial.any_of({0.1, 0.5, 1.0});
    trial.note("momentum {}", momentum);
    // The new value brings its own error, which making it unbiased at most doubles.
    const auto running = [&](const Draw& draw, double error) -> View {
      Operand& old = trial.input(per_channel, draw);
      old.tolerance = Tolerance{[=, &old](const Element& element) {
        return kRoundings * (std::abs(old[element.index]) + 2 * element.size) + momentum * error;
      }};
      return old;
    };
    call.running = {momentum, running(trial.ordinary(), roundings * (centre + 3)),
                    running(trial.uniform(0, 2), 2 * (5 * roundings + 8 * centre))};
    if (trial.flag(0)) {
      Operand& batches = trial.input({.shape = {}, .dtype = DType::kInt64, .huge_integers = true});
      batches.tolerance = exactly();
      call.running.batches = batches;
    }
  }
  trial.launch(call);
}

void normalize(Trial& trial, int64_t lanes, bool gated) {
  const Batch batch(trial, lanes, gated);
  const Operand& weight = trial.input(batch.per_channel);
  const Operand& bias = trial.input(batch.per_channel);
  const kernel::Activation activation = gated ? kernel::Activation::kRelu : draw_activation(trial);
  // Near ReLU's bend, a rounding would decide a gate.
  const Draw clear_of_0 = [&](int64_t i) {
    const int64_t channel = batch.channel(i);
    const double x_hat = (batch.input[i] - batch.mean[channel]) / batch.deviation(i);
    const double value = trial.noise();
    return value + (std::abs(x_hat * weight[channel] + bias[channel] + value) < 0.1 ? 1 : 0);
  };
  const Operand* residual = nullptr;
  if (gated || trial.flag(1)) {
    residual =
        &trial.input({batch.shape}, trial.with_specials(gated ? clear_of_0 : trial.ordinary()));
  }
  const auto slack = [=, &weight, &bias](const Element& element) {
    const int64_t channel = batch.channel(element.index);
    return kRoundings * (batch.x_hat_terms(element.index) * std::abs(weight[channel]) +
                         std::abs(bias[channel]) + element.size);
  };
  trial.launch(kernel::Normalize{batch.statistics(), weight, bias, batch.input,
                                 residual != nullptr ? *residual : View{}, activation,
                                 trial.output({batch.shape}, {slack}),
                                 gated ? trial.output(batch.gates(), exactly()) : View{}});
}

void backward_sums(Trial& trial, int64_t lanes, bool has_gates) {
  const Batch batch(trial, lanes, has_gates);
  const Operand& weight = trial.input(batch.per_channel);
  const Operand& bias = trial.input(batch.per_channel);
  const kernel::Activation activation =
      has_gates ? kernel::Activation::kRelu : draw_activation(trial);
  const View gates = has_gates ? trial.input(batch.gates()) : View{};
  View output;
  if (!has_gates && activation != kernel::Activation::kHardswish && trial.flag(0)) {
    output = trial.input({batch.shape}, trial.with_specials(trial.uniform(-4, 8)));
  }
  Operand& grad = trial.input({batch.shape});
  const Operand* other = trial.flag(1) ? &trial.input({batch.shape}) : nullptr;
  const auto size_of_grad = [&grad, other](int64_t i) {
    return std::abs(grad[i]) + (other != nullptr ? std::abs((*other)[i]) : 0);
  };
  std::vector<double> weight_terms(batch.shape[1]);
  std::vector<double> bias_terms(batch.shape[1]);
  for (int64_t i = 0; i < batch.shape.count(); ++i) {
    weight_terms[batch.channel(i)] += size_of_grad(i) * batch.x_hat_terms(i);
    bias_terms[batch.channel(i)] += size_of_grad(i);
  }
  const auto sum_of = [&](const std::vector<double>& terms) -> View {
    return trial.output(batch.per_channel, {[terms](const Element& element) {
                          return kMixedSumRoundings * terms[element.index];
                        }});
  };
  View gated;
  const bool keeps_grad = trial.variant() < 2;
  if (keeps_grad && (activation != kernel::Activation::kNone || other != nullptr)) {
    // Only hardswish's slope passes the errors of x_hat on.
    const Tolerance tolerance{[=, &weight, &bias](const Element& element) {
      const int64_t i = element.index;
      if (activation != kernel::Activation::kHardswish) return other != nullptr ? element.size : 0;
      const int64_t channel = batch.channel(i);
      return kRoundings * size_of_grad(i) *
             (1 + batch.x_hat_terms(i) * std::abs(weight[channel]) + std::abs(bias[channel]));
    }};
    if (trial.flag(2)) grad.tolerance = tolerance;
    gated = trial.flag(2) ? grad : trial.output({batch.shape}, tolerance);
  }
  trial.launch(kernel::NormalizeBackwardSums{
      batch.statistics(), weight, bias, batch.input, activation, output, grad,
      other != nullptr ? *other : View{}, gated, sum_of(weight_terms), sum_of(bias_terms), gates});
}

void backward_input(Trial& trial, int64_t lanes) {
  const Batch batch(trial, lanes);
  const auto rows = static_cast<double>(batch.shape[0] * lanes);
  const double share = trial.flag(2) || rows == 0 ? 0 : 1 / rows;
  trial.note("share {}", share);
  const Operand& weight = trial.input(batch.per_channel);
  const Operand& grad_weight = trial.input(batch.per_channel, trial.uniform(-rows, rows));
  const Operand& grad_bias = trial.input(batch.per_channel, trial.uniform(-rows, rows));
  Operand& grad = trial.input({batch.shape});
  const kernel::Activation activation =
      trial.variant() == 1 ? draw_activation(trial) : kernel::Activation::kNone;
  const Operand* bias = trial.variant() == 1 ? &trial.input(batch.per_channel) : nullptr;
  const auto slack = [=, &weight, &grad_weight, &grad_bias, &grad](const Element& element) {
    const int64_t i = element.index;
    const int64_t channel = batch.channel(i);
    const double through_statistics =
        std::abs(grad_bias[channel]) + batch.x_hat_terms(i) * std::abs(grad_weight[channel]);
    // Only hardswish's slope passes the errors of x_hat on.
    const double through_slope =
        activation != kernel::Activation::kHardswish
            ? 0
            : batch.x_hat_terms(i) * std::abs(weight[channel]) + std::abs((*bias)[channel]);
    return 2 * kRoundings * std::abs(weight[channel]) / batch.deviation(i) *
           (std::abs(grad[i]) * (1 + through_slope) + share * through_statistics);
  };
  const bool is_in_place = trial.flag(3);
  if (is_in_place) grad.tolerance = {slack};
  const Operand& grad_input = is_in_place ? grad : trial.output({batch.shape}, {slack});
  trial.launch(kernel::NormalizeBackwardInput{batch.statistics(), share, weight, grad_weight,
                                              grad_bias, batch.input, grad, grad_input, activation,
                                              bias != nullptr ? *bias : View{}});
}

std::vector<Case> cases_with(int64_t lanes, const std::vector<DType>& dtypes) {
  const auto case_of = [&](const std::string& name, auto run, int variants, auto... more) {
    return Case{lanes == 1 ? name : name + "Interleaved", dtypes,
                [=](Trial& trial) { run(trial, lanes, more...); }, variants, 3};
  };
  return {case_of("ChannelMoments", channel_moments, 2), case_of("Normalize", normalize, 1, false),
          case_of("NormalizeBackwardSums", backward_sums, 3, false),
          case_of("NormalizeBackwardInput", backward_input, 2)};
}

// [rows, n]
Shape draw_layer_norm_shape(Trial& trial) {
  if (trial.is_large()) return trial.in_turn<Shape>({{197, 768}, {2503, 17}, {9, 5003}});
  return {trial.is_empty() ? 0 : trial.between(1, 40), trial.awkward_size()};
}

void layer_norm(Trial& trial) {
  const Shape shape = draw_layer_norm_shape(trial);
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
  const Shape shape = draw_layer_norm_shape(trial);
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

std::vector<Case> normalization_cases() {
  std::vector<Case> cases = cases_with(1, floating());
  cases.push_back(
      {"NormalizeWithGates", {DType::kBFloat16}, [](Trial& trial) { normalize(trial, 1, true); }});
  cases.push_back({"NormalizeBackwardSumsWithGates", {DType::kBFloat16}, [](Trial& trial) {
                     backward_sums(trial, 1, true);
                   }});
  return cases;
}

std::vector<Case> interleaved_normalization_cases(int64_t lanes) {
  return cases_with(lanes, {DType::kFloat32});
}

std::vector<Case> layer_norm_cases() {
  return {
      {"LayerNorm", floating(), layer_norm, 1, 3},
      {"LayerNormBackward", floating(), layer_norm_backward, 1, 3},
  };
}

}  // namespace coppice::conformance
