#include <cmath>

#include "tensor/cpu/kernels/column_walk.h"
#include "tensor/cpu/kernels/families.h"
#include "tensor/cpu/kernels/floats.h"
#include "tensor/cpu/kernels/norm_coefficients.h"

namespace coppice::cpu {
namespace {

using Run = ColumnWalk::Run;

NormCoefficients from_phase(const NormCoefficients& k, int64_t phase) {
  return {k.mean + phase, k.scale + phase, k.shift + phase, k.slope + phase};
}

void update_running(const kernel::ChannelMoments& call, double rows) {
  const kernel::RunningMoments& running = call.running;
  const auto blend = [&](float& old, double value) {
    old = static_cast<float>(old + running.momentum * (value - old));
  };
  for (int64_t channel = 0; channel < call.mean.shape[0]; ++channel) {
    blend(running.mean.as<float>()[channel], call.mean.as<float>()[channel]);
    blend(running.variance.as<float>()[channel],
          call.variance.as<float>()[channel] * (rows / (rows - 1)));
  }
  if (running.batches) ++*running.batches.as<int64_t>();
}

bool is_activated(const auto& call) { return call.activation != kernel::Activation::kNone; }

// Only a GPU's steps use gates, or leave g unwritten, so here the reference serves for those.
class Normalization final : public Family<kernel::NormalizationKernels> {
 public:
  using Family::Family;

  // One pass. Sums are taken around a rough mean, so that the variance does not cancel away.
  void run(const kernel::ChannelMoments& call) override {
    if (!is_tuned(call.input.dtype)) return context_.reference.run(call);
    const int64_t rows = call.input.shape[0];
    const int64_t channels = call.input.shape[1];
    const int64_t lanes = lanes_of(call.input);
    const ColumnWalk walk = walk_of(call.input);
    const int64_t sampled = std::min<int64_t>(rows, 8);
    const float* pivot = walk.spread(line(walk, 0), [&](int64_t channel) {
      double rough_mean = 0;
      for (int64_t i = 0; i < sampled; ++i) {
        const int64_t row = i * (rows - 1) / std::max<int64_t>(sampled - 1, 1);
        rough_mean += load_float(call.input, (row * channels + channel) * lanes) /
                      static_cast<double>(sampled);
      }
      return std::isfinite(rough_mean) ? rough_mean : 0;
    });
    walk.sum(
        [&](const Run& run, float* sum, float* squares) {
          FloatRun x(loops_, call.input);
          loops_.accumulate_moments(x.read(run.offset, run.n), pivot + run.phase, sum, squares,
                                    run.n);
        },
        [&](int64_t channel, double sum, double squares) {
          const auto count = static_cast<double>(std::max<int64_t>(rows * lanes, 1));
          const double offset = sum / count;
          call.mean.as<float>()[channel] = static_cast<float>(pivot[channel * lanes] + offset);
          call.variance.as<float>()[channel] =
              static_cast<float>(std::max(squares / count - offset * offset, 0.0));
        });
    if (call.running.mean) update_running(call, static_cast<double>(rows * lanes));
  }

  void run(const kernel::Normalize& call) override {
    if (!is_tuned(call.input.dtype) || call.gates) return context_.reference.run(call);
    const ColumnWalk walk = walk_of(call.input);
    const NormCoefficients k = spread(walk, coefficients_of(call, per_channel_));
    walk.for_each([&](const Run& run) {
      FloatRun x(loops_, call.input);
      FloatRun residual(loops_, call.residual);
      FloatRun y(loops_, call.output);
      loops_.normalize(from_phase(k, run.phase), x.read(run.offset, run.n),
                       residual.read(run.offset, run.n), call.activation, y.target(run.offset),
                       run.n);
      y.commit(run.offset, run.n);
    });
  }

  void run(const kernel::NormalizeBackwardSums& call) override {
    const bool drops_grad = !call.grad && (call.other_grad || is_activated(call));
    if (!is_tuned(call.input.dtype) || call.gates || drops_grad)
      return context_.reference.run(call);
    const ColumnWalk walk = walk_of(call.input);
    const kernel::Normalize forward{call.statistics, call.weight, call.bias};
    const NormCoefficients k = spread(walk, coefficients_of(forward, per_channel_));
    walk.sum(
        [&](const Run& run, float* sum, float* products) {
          FloatRun x(loops_, call.input);
          FloatRun y(loops_, call.output);
          FloatRun dy(loops_, call.grad_output);
          FloatRun other(loops_, call.other_grad);
          FloatRun g(loops_, call.grad);
          loops_.accumulate_norm_grads(
              from_phase(k, run.phase), call.activation,
              {x.read(run.offset, run.n), y.read(run.offset, run.n), dy.read(run.offset, run.n),
               other.read(run.offset, run.n), g.target(run.offset), run.n},
              sum, products);
          g.commit(run.offset, run.n);
        },
        [&](int64_t channel, double sum, double products) {
          call.grad_bias.as<float>()[channel] = static_cast<float>(sum);
          call.grad_weight.as<float>()[channel] =
              static_cast<float>(products * inverse_deviation(call.statistics, channel));
        });
  }

  void run(const kernel::NormalizeBackwardInput& call) override {
    if (!is_tuned(call.input.dtype) || is_activated(call)) return context_.reference.run(call);
    const ColumnWalk walk = walk_of(call.input);
    const NormCoefficients k = spread(walk, coefficients_of(call, per_channel_));
    walk.for_each([&](const Run& run) {
      FloatRun x(loops_, call.input);
      FloatRun g(loops_, call.grad);
      FloatRun dx(loops_, call.grad_input);
      loops_.normalize_backward(from_phase(k, run.phase), x.read(run.offset, run.n),
                                g.read(run.offset, run.n), dx.target(run.offset), run.n);
      dx.commit(run.offset, run.n);
    });
  }

 private:
  static int64_t lanes_of(const View& input) {
    return input.shape.rank() == 3 ? input.shape[2] : 1;
  }

  ColumnWalk walk_of(const View& input) {
    return {context_, 1, input.shape[0], input.shape[1], lanes_of(input)};
  }

  // Room for one of four arrays of coefficients.
  float* line(const ColumnWalk& walk, int index) {
    return context_.operand_scratch.get<float>(4 * walk.line_length()) + index * walk.line_length();
  }

  NormCoefficients spread(const ColumnWalk& walk, const NormCoefficients& k) {
    const auto along = [&](int index, const float* values) {
      return walk.spread(line(walk, index), [&](int64_t channel) { return values[channel]; });
    };
    return {along(0, k.mean), along(1, k.scale), along(2, k.shift), along(3, k.slope)};
  }

  Scratch per_channel_{context_.ledger};
};

class LayerNorm final : public Family<kernel::LayerNormKernels> {
 public:
  using Family::Family;

  void run(const kernel::LayerNorm& call) override {
    if (!is_tuned(call.input.dtype)) return context_.reference.run(call);
    const auto normalize = [&](const FloatRows& floats, int64_t row) {
      const RowMoments moments = loops_.layer_norm(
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
      loops_.layer_norm_backward(moments, call.weight.as<float>(), floats.read(call.input, row, 1),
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

std::unique_ptr<kernel::NormalizationKernels> make_normalization(const SharedContext& context) {
  return std::make_unique<Normalization>(context);
}

std::unique_ptr<kernel::LayerNormKernels> make_layer_norm(const SharedContext& context) {
  return std::make_unique<LayerNorm>(context);
}

}  // namespace coppice::cpu
