#include "tensor/cpu/families.h"
#include "tensor/cpu/float_rows.h"

namespace coppice::cpu {
namespace {

class LayerNorm final : public Family<kernel::LayerNormKernels> {
 public:
  using Family::Family;

  void run(const kernel::LayerNorm& call) override {
    if (!is_tuned(call.input.dtype)) return context_.reference.run(call);
    const auto normalize = [&](const FloatRows& floats, int64_t row) {
      const RowMoments moments = loops_.rows->layer_norm(
          static_cast<float>(call.epsilon), call.weight.as<float>(), call.bias.as<float>(),
          floats.read(call.input, row), floats.target(call.output, row), call.input.shape[1]);
      floats.commit(call.output, row);
      call.statistics.mean.as<float>()[row] = moments.mean;
      call.statistics.inverse_deviation.as<float>()[row] = moments.inverse_deviation;
    };
    for_each_float_row(context_, call.input, rows_per_tile(call.input), normalize);
  }

  void run(const kernel::LayerNormBackward& call) override {
    if (!is_tuned(call.input.dtype)) return context_.reference.run(call);
    constexpr int64_t kFewestTileRows = 32;  // Or the partial sums would outweigh the rows.
    const int64_t n = call.input.shape[1];
    const int64_t tile_rows = std::max(rows_per_tile(call.input), kFewestTileRows);
    const int64_t tiles = divide_up(call.input.shape[0], tile_rows);
    float* partials = context_.partial_scratch.get<float>(tiles * 2 * n);
    for_each_float_row(context_, call.input, tile_rows, [&](const FloatRows& floats, int64_t row) {
      float* sums = partials + row / tile_rows * 2 * n;
      if (row % tile_rows == 0) std::fill_n(sums, 2 * n, 0.0F);
      const RowMoments moments{call.statistics.mean.as<float>()[row],
                               call.statistics.inverse_deviation.as<float>()[row]};
      loops_.rows->layer_norm_backward(moments, call.weight.as<float>(),
                                       floats.read(call.input, row, 1),
                                       floats.read(call.grad_output, row),
                                       floats.target(call.grad_input, row), sums, sums + n, n);
      floats.commit(call.grad_input, row);
    });
    for (int64_t column = 0; column < 2 * n; ++column) {
      double total = 0;
      for (int64_t tile = 0; tile < tiles; ++tile) total += partials[tile * 2 * n + column];
      const View& sums = column < n ? call.grad_weight : call.grad_bias;
      sums.as<float>()[column % n] = static_cast<float>(total);
    }
  }
};

}  // namespace

std::unique_ptr<kernel::LayerNormKernels> make_layer_norm(const SharedContext& context) {
  return std::make_unique<LayerNorm>(context);
}

}  // namespace coppice::cpu
