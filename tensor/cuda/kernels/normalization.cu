#include "tensor/backend/normalization.h"
#include "tensor/backend/scalar_math.h"
#include "tensor/cuda/families.h"
#include "tensor/cuda/kernels/columns.h"

// Each kernel reads its activations once. A sum over rows takes two: one leaves a partial sum for
// each chunk, and then a warp adds up a channel's chunks.
namespace coppice::cuda {
namespace {

// How many rows a thread loads at once, when it reads `operands` tensors.
template <bool kWhole, int kOperands>
constexpr int kBatch = !kWhole ? 1 : (kOperands == 1 ? 4 : 2);

// y = (x - mean) * scale + bias
template <class W>
struct Channel {
  W mean, scale, bias;
};

template <class W>
struct Statistics {
  explicit Statistics(const kernel::ChannelStatistics& views)
      : mean(views.mean.as<W>()),
        variance(views.variance.as<W>()),
        epsilon(static_cast<W>(views.epsilon)) {}

  __device__ W inverse_deviation(int64_t channel) const {
    return 1 / scalar::sqrt_of(variance[channel] + epsilon);
  }
  __device__ Channel<W> channel(int64_t c, const W* weight, const W* bias) const {
    return {mean[c], weight[c] * inverse_deviation(c), bias[c]};
  }

  const W* mean;
  const W* variance;
  W epsilon;
};

template <class T>
__device__ T sum_of_chunks(const T* partials, int64_t channel, int64_t chunks) {
  T sum = 0;
  for (int64_t i = lane(); i < chunks; i += kWarpSize) sum += partials[channel * chunks + i];
  return warp_sum(sum);
}

// Sums of x - pivot and of its square, where the pivot is the channel's first value. Squares of the
// raw values would cancel when the mean dwarfs the deviation. The first value might be an outlier,
// so each thread sums around a value of its own, and moves its sums to the pivot in fp64.
template <class T, bool kWhole>
COPPICE_KERNEL moment_sums_kernel(ColumnGrid grid, const T* __restrict__ input,
                                  double* __restrict__ sums, double* __restrict__ squares) {
  constexpr int kWidth = kPackWidth<T>;
  const ColumnWorker<T> worker(grid);
  const auto load = [&](int64_t at) {
    return load_some<kWhole>(input + at, worker.columns_left());
  };
  const Pack<T> pivot = worker.has_rows() ? load(worker.first_column()) : Pack<T>{};
  const Pack<T> own = worker.has_rows() ? load(worker.first_offset()) : Pack<T>{};
  Wide<T> sum[kWidth] = {};
  Wide<T> square[kWidth] = {};
  int64_t count = 0;
  worker.template for_each_row<kBatch<kWhole, 1>>(load, [&](int64_t, const Pack<T>& x) {
    COPPICE_UNROLL
    for (int i = 0; i < kWidth; ++i) {
      const Wide<T> difference = widen(x[i]) - widen(own[i]);
      sum[i] += difference;
      square[i] += difference * difference;
    }
    ++count;
  });
  double moved_sum[kWidth];
  double moved_square[kWidth];
  COPPICE_UNROLL
  for (int i = 0; i < kWidth; ++i) {
    const double shift = convert<double>(own[i]) - convert<double>(pivot[i]);
    moved_sum[i] = sum[i] + static_cast<double>(count) * shift;
    moved_square[i] = square[i] + shift * (sum[i] + moved_sum[i]);
  }
  worker.add_up(moved_sum, [&](int64_t at, double total) { sums[at] = total; });
  worker.add_up(moved_square, [&](int64_t at, double total) { squares[at] = total; });
}

template <class T>
COPPICE_KERNEL finish_moments_kernel(ColumnGrid grid, const T* input, const double* sums,
                                     const double* squares, Wide<T>* mean, Wide<T>* variance) {
  const auto rows = static_cast<double>(grid.rows);
  for (int64_t c = first_item<kWarpSize>(); c < grid.columns; c += item_step<kWarpSize>()) {
    const double shift = sum_of_chunks(sums, c, grid.chunks) / rows;
    const double spread = sum_of_chunks(squares, c, grid.chunks) / rows - shift * shift;
    if (lane() == 0) {
      mean[c] = static_cast<Wide<T>>(convert<double>(input[c]) + shift);
      variance[c] = static_cast<Wide<T>>(spread < 0 ? 0 : spread);
    }
  }
}

template <class W>
COPPICE_KERNEL running_moments_kernel(int64_t channels, W momentum, W correction, const W* mean,
                                      const W* variance, W* running_mean, W* running_variance) {
  for (int64_t c = first_item(); c < channels; c += item_step()) {
    running_mean[c] += momentum * (mean[c] - running_mean[c]);
    running_variance[c] += momentum * (variance[c] * correction - running_variance[c]);
  }
}

template <class T, bool kWhole, bool kAdds>
COPPICE_KERNEL normalize_kernel(ColumnGrid grid, Statistics<Wide<T>> statistics,
                                const Wide<T>* weight, const Wide<T>* bias,
                                const T* __restrict__ input,
                                [[maybe_unused]] const T* __restrict__ residual,
                                kernel::Activation activation, T* __restrict__ output) {
  struct Row {
    Pack<T> x, residual;
  };
  const ColumnWorker<T> worker(grid);
  const int64_t left = worker.columns_left();
  Channel<Wide<T>> channels[kPackWidth<T>];
  worker.per_column(channels, [&](int64_t c) { return statistics.channel(c, weight, bias); });
  const auto load = [&](int64_t at) {
    return Row{load_some<kWhole>(input + at, left),
               kAdds ? load_some<kWhole>(residual + at, left) : Pack<T>{}};
  };
  worker.template for_each_row<kBatch<kWhole, 1 + kAdds>>(load, [&](int64_t at, const Row& row) {
    Pack<T> result;
    COPPICE_UNROLL
    for (int i = 0; i < kPackWidth<T>; ++i) {
      Wide<T> y = (widen(row.x[i]) - channels[i].mean) * channels[i].scale + channels[i].bias;
      if (kAdds) y += widen(row.residual[i]);
      result[i] = convert<T>(scalar::activate(activation, y));
    }
    store_some<kWhole>(output + at, left, result);
  });
}

// The activations of a kernel::NormalizeBackwardSums. What that leaves out is null.
template <class T>
struct GradientArrays {
  const T* input;
  const T* output;
  const T* grad_output;
  const T* other_grad;
  T* grad;
};

// Sums of g * (x - mean) and of g. Only with `kHasMore` is there an output or another gradient.
template <class T, bool kWhole, bool kHasMore>
COPPICE_KERNEL gradient_sums_kernel(ColumnGrid grid, GradientArrays<T> arrays,
                                    Statistics<Wide<T>> statistics, const Wide<T>* weight,
                                    const Wide<T>* bias, kernel::Activation activation,
                                    Wide<T>* products, Wide<T>* sums) {
  constexpr int kWidth = kPackWidth<T>;
  struct Row {
    Pack<T> x, grad, output, other;
  };
  const ColumnWorker<T> worker(grid);
  const int64_t left = worker.columns_left();
  Channel<Wide<T>> channels[kWidth];
  worker.per_column(channels, [&](int64_t c) { return statistics.channel(c, weight, bias); });
  const bool has_output = kHasMore && arrays.output != nullptr;
  const bool has_other = kHasMore && arrays.other_grad != nullptr;
  const auto load = [&](int64_t at) {
    return Row{load_some<kWhole>(arrays.input + at, left),
               load_some<kWhole>(arrays.grad_output + at, left),
               has_output ? load_some<kWhole>(arrays.output + at, left) : Pack<T>{},
               has_other ? load_some<kWhole>(arrays.other_grad + at, left) : Pack<T>{}};
  };
  Wide<T> product[kWidth] = {};
  Wide<T> sum[kWidth] = {};
  worker.template for_each_row<kHasMore ? 1 : kBatch<kWhole, 2>>(
      load, [&](int64_t at, const Row& row) {
        Pack<T> result;
        COPPICE_UNROLL
        for (int i = 0; i < kWidth; ++i) {
          const Wide<T> centred = widen(row.x[i]) - channels[i].mean;
          const Wide<T> g = scalar::activate_backward(
              activation, has_other ? widen(row.grad[i]) + widen(row.other[i]) : widen(row.grad[i]),
              has_output ? widen(row.output[i]) : centred * channels[i].scale + channels[i].bias);
          result[i] = convert<T>(g);
          product[i] += g * centred;
          sum[i] += g;
        }
        if (arrays.grad != nullptr) store_some<kWhole>(arrays.grad + at, left, result);
      });
  worker.add_up(product, [&](int64_t at, Wide<T> total) { products[at] = total; });
  worker.add_up(sum, [&](int64_t at, Wide<T> total) { sums[at] = total; });
}

template <class W>
COPPICE_KERNEL finish_gradient_sums_kernel(ColumnGrid grid, Statistics<W> statistics,
                                           const W* products, const W* sums, W* grad_weight,
                                           W* grad_bias) {
  for (int64_t c = first_item<kWarpSize>(); c < grid.columns; c += item_step<kWarpSize>()) {
    const W product = sum_of_chunks(products, c, grid.chunks);
    const W sum = sum_of_chunks(sums, c, grid.chunks);
    if (lane() == 0) {
      grad_weight[c] = product * statistics.inverse_deviation(c);
      grad_bias[c] = sum;
    }
  }
}

template <class T, bool kWhole>
COPPICE_KERNEL input_gradient_kernel(ColumnGrid grid, Statistics<Wide<T>> statistics, Wide<T> share,
                                     const Wide<T>* weight, const Wide<T>* grad_weight,
                                     const Wide<T>* grad_bias, const T* input, const T* grad,
                                     T* grad_input) {
  // grad_input = scale * (g - offset - slope * (x - mean))
  struct Terms {
    Wide<T> mean, scale, offset, slope;
  };
  struct Row {
    Pack<T> x, g;
  };
  const ColumnWorker<T> worker(grid);
  const int64_t left = worker.columns_left();
  Terms channels[kPackWidth<T>];
  worker.per_column(channels, [&](int64_t c) {
    const Wide<T> inverse = statistics.inverse_deviation(c);
    if (share == 0) return Terms{statistics.mean[c], weight[c] * inverse, 0, 0};
    return Terms{statistics.mean[c], weight[c] * inverse, share * grad_bias[c],
                 share * grad_weight[c] * inverse};
  });
  const auto load = [&](int64_t at) {
    return Row{load_some<kWhole>(input + at, left), load_some<kWhole>(grad + at, left)};
  };
  worker.template for_each_row<kBatch<kWhole, 2>>(load, [&](int64_t at, const Row& row) {
    Pack<T> result;
    COPPICE_UNROLL
    for (int i = 0; i < kPackWidth<T>; ++i) {
      const Terms& channel = channels[i];
      result[i] = convert<T>(channel.scale * (widen(row.g[i]) - channel.offset -
                                              channel.slope * (widen(row.x[i]) - channel.mean)));
    }
    store_some<kWhole>(grad_input + at, left, result);
  });
}

class Normalization final : public kernel::NormalizationKernels {
 public:
  explicit Normalization(StreamContext& context) : context_(context) {}

  void run(const kernel::ChannelMoments& call) override {
    context_.count_bytes(call.input);
    if (call.input.count() == 0) return zero({&call.mean, &call.variance});
    visit_floating(call.input.dtype, [&]<class T>(T) {
      const ColumnGrid grid = grid_for<T>(call.input);
      auto* sums = context_.workspace<double>(2 * grid.columns * grid.chunks);
      double* squares = sums + grid.columns * grid.chunks;
      visit_packing<T>(grid.columns, {call.input.data}, [&]<class Whole>(Whole) {
        launch(context_, kOp, grid.blocks(), moment_sums_kernel<T, Whole::value>, grid,
               call.input.as<T>(), sums, squares);
      });
      launch(context_, kOp, blocks_for<kWarpSize>(grid.columns), finish_moments_kernel<T>, grid,
             call.input.as<T>(), sums, squares, call.mean.as<Wide<T>>(),
             call.variance.as<Wide<T>>());
    });
  }

  void run(const kernel::UpdateRunningMoments& call) override {
    const auto rows = static_cast<double>(call.rows);
    const double correction = call.rows >= 2 ? rows / (rows - 1) : 1;
    visit_floating(call.mean.dtype, [&]<class T>(T) {
      using W = Wide<T>;
      launch(context_, kOp, blocks_for(call.mean.count()), running_moments_kernel<W>,
             call.mean.count(), static_cast<W>(call.momentum), static_cast<W>(correction),
             call.mean.as<W>(), call.variance.as<W>(), call.running_mean.as<W>(),
             call.running_variance.as<W>());
    });
  }

  void run(const kernel::Normalize& call) override {
    context_.count_bytes(call.input, call.residual, call.output);
    if (call.input.count() == 0) return;
    visit_floating(call.input.dtype, [&]<class T>(T) {
      using W = Wide<T>;
      const ColumnGrid grid = grid_for<T>(call.input);
      const auto start = [&]<class Whole>(Whole) {
        launch(context_, kOp, grid.blocks(),
               call.residual ? normalize_kernel<T, Whole::value, true>
                             : normalize_kernel<T, Whole::value, false>,
               grid, Statistics<W>(call.statistics), call.weight.as<W>(), call.bias.as<W>(),
               call.input.as<T>(), call.residual.as<T>(), call.activation, call.output.as<T>());
      };
      visit_packing<T>(grid.columns, {call.input.data, call.residual.data, call.output.data},
                       start);
    });
  }

  void run(const kernel::NormalizeBackwardSums& call) override {
    context_.count_bytes(call.input, call.output, call.grad_output, call.other_grad, call.grad);
    if (call.input.count() == 0) return zero({&call.grad_weight, &call.grad_bias});
    visit_floating(call.input.dtype, [&]<class T>(T) {
      using W = Wide<T>;
      const ColumnGrid grid = grid_for<T>(call.input);
      const Statistics<W> statistics(call.statistics);
      W* products = context_.workspace<W>(2 * grid.columns * grid.chunks);
      W* sums = products + grid.columns * grid.chunks;
      const GradientArrays<T> arrays{call.input.as<T>(), call.output.as<T>(),
                                     call.grad_output.as<T>(), call.other_grad.as<T>(),
                                     call.grad.as<T>()};
      const auto start = [&]<class Whole>(Whole) {
        launch(context_, kOp, grid.blocks(),
               call.output || call.other_grad ? gradient_sums_kernel<T, Whole::value, true>
                                              : gradient_sums_kernel<T, Whole::value, false>,
               grid, arrays, statistics, call.weight.as<W>(), call.bias.as<W>(), call.activation,
               products, sums);
      };
      visit_packing<T>(
          grid.columns,
          {arrays.input, arrays.output, arrays.grad_output, arrays.other_grad, arrays.grad}, start);
      launch(context_, kOp, blocks_for<kWarpSize>(grid.columns), finish_gradient_sums_kernel<W>,
             grid, statistics, products, sums, call.grad_weight.as<W>(), call.grad_bias.as<W>());
    });
  }

  void run(const kernel::NormalizeBackwardInput& call) override {
    context_.count_bytes(call.input, call.grad, call.grad_input);
    if (call.input.count() == 0) return;
    visit_floating(call.input.dtype, [&]<class T>(T) {
      using W = Wide<T>;
      const ColumnGrid grid = grid_for<T>(call.input);
      const auto start = [&]<class Whole>(Whole) {
        launch(context_, kOp, grid.blocks(), input_gradient_kernel<T, Whole::value>, grid,
               Statistics<W>(call.statistics), static_cast<W>(call.share), call.weight.as<W>(),
               call.grad_weight.as<W>(), call.grad_bias.as<W>(), call.input.as<T>(),
               call.grad.as<T>(), call.grad_input.as<T>());
      };
      visit_packing<T>(grid.columns, {call.input.data, call.grad.data, call.grad_input.data},
                       start);
    });
  }

 private:
  static constexpr const char* kOp = "batch_norm";

  template <class T>
  static ColumnGrid grid_for(const View& input) {
    return column_grid<T>(1, input.shape[0], input.shape[1]);
  }

  void zero(std::initializer_list<const View*> views) {
    for (const View* view : views) {
      context_.zero(kOp, view->data, view->count() * size_of(view->dtype));
    }
  }

  StreamContext& context_;
};

}  // namespace

std::unique_ptr<kernel::NormalizationKernels> make_normalization(StreamContext& context) {
  return std::make_unique<Normalization>(context);
}

}  // namespace coppice::cuda
