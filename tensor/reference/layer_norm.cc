#include "tensor/reference/families.h"
#include "tensor/reference/table.h"

namespace coppice::reference {
namespace {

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

std::unique_ptr<kernel::LayerNormKernels> make_layer_norm() {
  return std::make_unique<LayerNorm>();
}

}  // namespace coppice::reference
