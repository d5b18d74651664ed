#include <cmath>

#include "tensor/reference/families.h"
#include "tensor/reference/table.h"

namespace coppice::reference {
namespace {

Windows windows_of(const kernel::PoolGeometry& geometry, const View& input, const View& output) {
  return {input.shape, output.shape, geometry.window, geometry.stride, geometry.padding};
}

double area_of(const kernel::PoolGeometry& geometry) {
  return static_cast<double>(geometry.window[0] * geometry.window[1]);
}

Table zero_pixels(const View& images) {
  return Table::Zero(images.shape[0] * images.shape[2] * images.shape[3], images.shape[1]);
}

class Pooling final : public kernel::PoolingKernels {
  void run(const kernel::MaxPool& call) override {
    constexpr double kNoWinner = -1;
    const Table input = load_pixels(call.input);
    Table output = zero_pixels(call.output);
    Table winner = output + kNoWinner;
    windows_of(call.geometry, call.input, call.output)
        .for_each_tap([&](int64_t pixel, int64_t place, int64_t source) {
          for (int64_t channel = 0; channel < input.cols(); ++channel) {
            const double value = input(source, channel);
            if (winner(pixel, channel) == kNoWinner || value > output(pixel, channel) ||
                std::isnan(value)) {
              output(pixel, channel) = value;
              winner(pixel, channel) = static_cast<double>(place);
            }
          }
        });
    store(call.output, std::move(output));
    store(call.winner, std::move(winner));
  }

  void run(const kernel::MaxPoolBackward& call) override {
    const Table grad_output = load_pixels(call.grad_output);
    const Table winner = load_pixels(call.winner);
    Table grad_input = zero_pixels(call.grad_input);
    windows_of(call.geometry, call.grad_input, call.grad_output)
        .for_each_tap([&](int64_t pixel, int64_t place, int64_t source) {
          grad_input.row(source) +=
              (winner.row(pixel) == static_cast<double>(place)).select(grad_output.row(pixel), 0.0);
        });
    store(call.grad_input, std::move(grad_input));
  }

  void run(const kernel::AveragePool& call) override {
    const Table input = load_pixels(call.input);
    Table sums = zero_pixels(call.output);
    windows_of(call.geometry, call.input, call.output)
        .for_each_tap(
            [&](int64_t pixel, int64_t, int64_t source) { sums.row(pixel) += input.row(source); });
    store(call.output, sums / area_of(call.geometry));
  }

  void run(const kernel::AveragePoolBackward& call) override {
    const Table grad_output = load_pixels(call.grad_output);
    Table sums = zero_pixels(call.grad_input);
    windows_of(call.geometry, call.grad_input, call.grad_output)
        .for_each_tap([&](int64_t pixel, int64_t, int64_t source) {
          sums.row(source) += grad_output.row(pixel);
        });
    store(call.grad_input, sums / area_of(call.geometry));
  }
};

}  // namespace

std::unique_ptr<kernel::PoolingKernels> make_pooling() { return std::make_unique<Pooling>(); }

}  // namespace coppice::reference
