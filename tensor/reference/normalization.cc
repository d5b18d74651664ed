#include <algorithm>
#include <vector>

#include "tensor/reference/elements.h"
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
  Table x_hat = load_pixels(input);
  x_hat.rowwise() -= load_row(statistics.mean);
  x_hat.rowwise() /= deviation_of(statistics);
  return x_hat;
}

Table scaled_and_shifted(Table x_hat, const View& weight, const View& bias) {
  x_hat.rowwise() *= load_row(weight);
  x_hat.rowwise() += load_row(bias);
  return x_hat;
}

Table activated(kernel::Activation activation, const Table& x) {
  const auto from_0_to_6 = [](const Table& y) -> Table {
    return (y < 0).select(0.0, (y > 6).select(6.0, y));
  };
  switch (activation) {
    case kernel::Activation::kRelu: return (x < 0).select(0.0, x);
    case kernel::Activation::kRelu6: return from_0_to_6(x);
    case kernel::Activation::kHardswish: return x * from_0_to_6(x + 3) / 6;
    default: return x;
  }
}

Table through_activation(kernel::Activation activation, const Table& grad, const Table& x) {
  switch (activation) {
    case kernel::Activation::kRelu: return (x <= 0).select(0.0, grad);
    case kernel::Activation::kRelu6: return (x > 0 && x < 6).select(grad, 0.0);
    case kernel::Activation::kHardswish:
      return (x <= -3).select(0.0, (x >= 3).select(grad, grad * (x / 3 + 0.5)));
    default: return grad;
  }
}

// Notes where ReLU has a slope at `x`.
void store_gates(const View& gates, const Table& x) {
  std::vector<int64_t> bytes(gates.count());
  for (int64_t i = 0; i < x.size(); ++i) bytes[i / 8] |= (x.data()[i] <= 0 ? 0 : 1) << i % 8;
  write(dense(gates), std::move(bytes));
}

// 1 or 0 for each element, at which ReLU has that slope.
Table load_gates(const View& gates) {
  const std::vector<int64_t> bytes = read<int64_t>(dense(gates));
  Table x(gates.shape[0], 8 * gates.shape[1]);
  for (int64_t i = 0; i < x.size(); ++i)
    x.data()[i] = static_cast<double>(bytes[i / 8] >> i % 8 & 1);
  return x;
}

class Normalization final : public kernel::NormalizationKernels {
  void run(const kernel::ChannelMoments& call) override {
    Table values = load_pixels(call.input);
    const auto rows = static_cast<double>(std::max<int64_t>(values.rows(), 1));
    const Row mean = column_sums(values) / rows;
    values.rowwise() -= mean;
    store(call.mean, mean);
    store(call.variance, column_sums(values.square()) / rows);

    const kernel::RunningMoments& running = call.running;
    if (!running.mean) return;
    const auto move_towards = [&](const View& old, const Row& target) {
      store(old, (1 - running.momentum) * load_row(old) + running.momentum * target);
    };
    move_towards(running.mean, load_row(call.mean));
    move_towards(running.variance, load_row(call.variance) * (rows / (rows - 1)));
    if (running.batches) ++*running.batches.as<int64_t>();
  }

  void run(const kernel::Normalize& call) override {
    Table output =
        scaled_and_shifted(x_hat_of(call.input, call.statistics), call.weight, call.bias);
    if (call.residual) output += load_pixels(call.residual);
    if (call.gates) store_gates(call.gates, output);
    store_pixels(call.output, activated(call.activation, output));
  }

  void run(const kernel::NormalizeBackwardSums& call) override {
    const Table x_hat = x_hat_of(call.input, call.statistics);
    Table g = load_pixels(call.grad_output);
    if (call.other_grad) g += load_pixels(call.other_grad);
    const Table at = call.gates    ? load_gates(call.gates)
                     : call.output ? load_pixels(call.output)
                                   : scaled_and_shifted(x_hat, call.weight, call.bias);
    g = through_activation(call.activation, g, at);
    store(call.grad_weight, column_sums(g * x_hat));
    store(call.grad_bias, column_sums(g));
    if (call.grad) store_pixels(call.grad, std::move(g));
  }

  void run(const kernel::NormalizeBackwardInput& call) override {
    Table through_statistics = x_hat_of(call.input, call.statistics);
    Table g = load_pixels(call.grad);
    if (call.activation != kernel::Activation::kNone) {
      g = through_activation(call.activation, g,
                             scaled_and_shifted(through_statistics, call.weight, call.bias));
    }
    through_statistics.rowwise() *= load_row(call.grad_weight);
    through_statistics.rowwise() += load_row(call.grad_bias);
    Table grad_input = g - call.share * through_statistics;
    grad_input.rowwise() *= load_row(call.weight);
    grad_input.rowwise() /= deviation_of(call.statistics);
    store_pixels(call.grad_input, std::move(grad_input));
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
