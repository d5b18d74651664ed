#include <algorithm>

#include "tensor/reference/families.h"
#include "tensor/reference/table.h"

namespace coppice::reference {
namespace {

Row column_sums(const Table& table) {
  Row sums = Row::Zero(table.cols());
  for (int64_t row = 0; row < table.rows(); ++row) sums += table.row(row);
  return sums;
}

Row deviation_of(const kernel::ChannelStatistics& statistics) {
  return (load_row(statistics.variance) + statistics.epsilon).sqrt();
}

Table x_hat_of(const View& input, const kernel::ChannelStatistics& statistics) {
  Table x_hat = load(input);
  x_hat.rowwise() -= load_row(statistics.mean);
  x_hat.rowwise() /= deviation_of(statistics);
  return x_hat;
}

Table grad_before_relu(const View& grad_output, const View& relu_output) {
  if (!relu_output) return load(grad_output);
  return (load(relu_output) <= 0).select(0.0, load(grad_output));
}

class Normalization final : public kernel::NormalizationKernels {
  void run(const kernel::ChannelMoments& call) override {
    Table values = load(call.input);
    const auto rows = static_cast<double>(std::max<int64_t>(values.rows(), 1));
    const Row mean = column_sums(values) / rows;
    values.rowwise() -= mean;
    store(call.mean, mean);
    store(call.variance, column_sums(values.square()) / rows);
  }

  void run(const kernel::UpdateRunningMoments& call) override {
    const auto move_towards = [&](const View& running, const Row& target) {
      store(running, (1 - call.momentum) * load_row(running) + call.momentum * target);
    };
    const auto rows = static_cast<double>(call.rows);
    move_towards(call.running_mean, load_row(call.mean));
    move_towards(call.running_variance,
                 load_row(call.variance) * (rows >= 2 ? rows / (rows - 1) : 1));
  }

  void run(const kernel::Normalize& call) override {
    Table output = x_hat_of(call.input, call.statistics);
    output.rowwise() *= load_row(call.weight);
    output.rowwise() += load_row(call.bias);
    if (call.residual) output += load(call.residual);
    if (call.relu) output = (output < 0).select(0.0, output);
    store(call.output, std::move(output));
  }

  void run(const kernel::NormalizeBackwardSums& call) override {
    const Table g = grad_before_relu(call.grad_output, call.relu_output);
    store(call.grad_weight, column_sums(g * x_hat_of(call.input, call.statistics)));
    store(call.grad_bias, column_sums(g));
  }

  void run(const kernel::NormalizeBackwardInput& call) override {
    const Table g = grad_before_relu(call.grad_output, call.relu_output);
    Table through_statistics = x_hat_of(call.input, call.statistics);
    through_statistics.rowwise() *= load_row(call.grad_weight);
    through_statistics.rowwise() += load_row(call.grad_bias);
    Table grad_input = g - call.share * through_statistics;
    grad_input.rowwise() *= load_row(call.weight);
    grad_input.rowwise() /= deviation_of(call.statistics);
    store(call.grad_input, std::move(grad_input));
    if (call.grad_residual) store(call.grad_residual, g);
  }
};

class LayerNorm final : public kernel::LayerNormKernels {
  void run(const kernel::LayerNorm& call) override {
    const Row weight = load_row(call.weight);
    const Row bias = load_row(call.bias);
    Table values = load(call.input);
    Row means(values.rows());
    Row inverse_deviations(values.rows());
    for (int64_t row = 0; row < values.rows(); ++row) {
      means[row] = values.row(row).mean();
      const Row centred = values.row(row) - means[row];
      inverse_deviations[row] = 1 / std::sqrt(centred.square().mean() + call.epsilon);
      values.row(row) = centred * inverse_deviations[row] * weight + bias;
    }
    store(call.statistics.mean, means);
    store(call.statistics.inverse_deviation, inverse_deviations);
    store(call.output, std::move(values));
  }

  void run(const kernel::LayerNormBackward& call) override {
    const Row weight = load_row(call.weight);
    const Row means = load_row(call.statistics.mean);
    const Row inverse_deviations = load_row(call.statistics.inverse_deviation);
    const Table input = load(call.input);
    Table grads = load(call.grad_output);
    Row grad_weight = Row::Zero(weight.size());
    Row grad_bias = Row::Zero(weight.size());
    for (int64_t row = 0; row < input.rows(); ++row) {
      const Row x_hat = (input.row(row) - means[row]) * inverse_deviations[row];
      grad_weight += grads.row(row) * x_hat;
      grad_bias += grads.row(row);
      const Row g = grads.row(row) * weight;
      grads.row(row) = inverse_deviations[row] * (g - g.mean() - x_hat * (g * x_hat).mean());
    }
    store(call.grad_input, std::move(grads));
    store(call.grad_weight, grad_weight);
    store(call.grad_bias, grad_bias);
  }
};

}  // namespace

std::unique_ptr<kernel::NormalizationKernels> make_normalization() {
  return std::make_unique<Normalization>();
}

std::unique_ptr<kernel::LayerNormKernels> make_layer_norm() {
  return std::make_unique<LayerNorm>();
}

}  // namespace coppice::reference
