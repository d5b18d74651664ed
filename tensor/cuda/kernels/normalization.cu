#include "tensor/backend/normalization.h"
#include "tensor/backend/scalar_math.h"
#include "tensor/cuda/families.h"
#include "tensor/cuda/kernels/columns.h"

// Each call is one launch, which reads its activations once.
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

// Where a kernel::ChannelMoments writes. What that leaves out is null.
template <class W>
struct Moments {
  explicit Moments(const kernel::ChannelMoments& call)
      : mean(call.mean.as<W>()),
        variance(call.variance.as<W>()),
        momentum(call.running.momentum),
        running_mean(call.running.mean.as<W>()),
        running_variance(call.running.variance.as<W>()),
        batches(call.running.batches.as<int64_t>()) {}

  __device__ void store(int64_t c, double rows, double new_mean, double new_variance) const {
    mean[c] = static_cast<W>(new_mean);
    variance[c] = static_cast<W>(new_variance);
    if (running_mean == nullptr) return;
    const auto blend = [&](W& old, double value) {
      old = static_cast<W>(old + momentum * (value - old));
    };
    blend(running_mean[c], new_mean);
    blend(running_variance[c], new_variance * rows / (rows - 1));
    if (c == 0 && batches != nullptr) ++*batches;
  }

  W* mean;
  W* variance;
  double momentum;
  W* running_mean;
  W* running_variance;
  int64_t* batches;
};

// A byte of gates belongs to one pack of these.
template <class T>
constexpr bool kHasGates = kPackWidth<T> == 8;

// Sums of x - pivot and of its square, where the pivot is the channel's first value. Squares of the
// raw values would cancel when the mean dwarfs the deviation. The first value might be an outlier,
// so each thread sums around a value of its own, and moves its sums to the pivot in fp64.
template <class T, bool kWhole>
COPPICE_KERNEL moments_kernel(ColumnGrid grid, const T* __restrict__ input,
                              PartialSums<double, 2> partials, Moments<Wide<T>> moments) {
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
  double moved[2][kWidth];
  COPPICE_UNROLL
  for (int i = 0; i < kWidth; ++i) {
    const double shift = convert<double>(own[i]) - convert<double>(pivot[i]);
    moved[0][i] = sum[i] + static_cast<double>(count) * shift;
    moved[1][i] = square[i] + shift * (sum[i] + moved[0][i]);
  }
  worker.add_up(moved, partials, [&](int64_t c, const double* totals) {
    const auto rows = static_cast<double>(grid.rows);
    const double shift = totals[0] / rows;
    const double spread = totals[1] / rows - shift * shift;
    moments.store(c, rows, convert<double>(input[c]) + shift, spread < 0 ? 0 : spread);
  });
}

template <class T, bool kWhole, bool kAdds>
COPPICE_KERNEL normalize_kernel(ColumnGrid grid, Statistics<Wide<T>> statistics,
                                const Wide<T>* weight, const Wide<T>* bias,
                                const T* __restrict__ input,
                                [[maybe_unused]] const T* __restrict__ residual,
                                kernel::Activation activation, T* __restrict__ output,
                                uint8_t* __restrict__ gates) {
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
    unsigned open = 0;
    COPPICE_UNROLL
    for (int i = 0; i < kPackWidth<T>; ++i) {
      Wide<T> y = (widen(row.x[i]) - channels[i].mean) * channels[i].scale + channels[i].bias;
      if (kAdds) y += widen(row.residual[i]);
      result[i] = convert<T>(scalar::activate(activation, y));
      open |= y <= 0 ? 0 : 1U << i;
    }
    if (kAdds && kHasGates<T> && gates != nullptr) gates[at / 8] = static_cast<uint8_t>(open);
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
  const uint8_t* gates;
};

// Sums of g * (x - mean) and of g. Only with `kHasMore` are there gates, an output or another
// gradient.
template <class T, bool kWhole, bool kHasMore>
COPPICE_KERNEL gradient_sums_kernel(ColumnGrid grid, GradientArrays<T> arrays,
                                    Statistics<Wide<T>> statistics, const Wide<T>* weight,
                                    const Wide<T>* bias, kernel::Activation activation,
                                    PartialSums<Wide<T>, 2> partials, Wide<T>* grad_weight,
                                    Wide<T>* grad_bias) {
  constexpr int kWidth = kPackWidth<T>;
  struct Row {
    Pack<T> x, grad, output, other;
    unsigned gates;
  };
  const ColumnWorker<T> worker(grid);
  const int64_t left = worker.columns_left();
  Channel<Wide<T>> channels[kWidth];
  worker.per_column(channels, [&](int64_t c) { return statistics.channel(c, weight, bias); });
  const bool has_output = kHasMore && arrays.output != nullptr;
  const bool has_gates = kHasMore && kHasGates<T> && arrays.gates != nullptr;
  const bool has_other = kHasMore && arrays.other_grad != nullptr;
  const auto load = [&](int64_t at) {
    return Row{load_some<kWhole>(arrays.input + at, left),
               load_some<kWhole>(arrays.grad_output + at, left),
               has_output ? load_some<kWhole>(arrays.output + at, left) : Pack<T>{},
               has_other ? load_some<kWhole>(arrays.other_grad + at, left) : Pack<T>{},
               has_gates ? arrays.gates[at / 8] : 0U};
  };
  Wide<T> sums[2][kWidth] = {};
  worker.template for_each_row<kHasMore ? 1 : kBatch<kWhole, 2>>(load, [&](int64_t at,
                                                                           const Row& row) {
    Pack<T> result;
    COPPICE_UNROLL
    for (int i = 0; i < kWidth; ++i) {
      const Wide<T> centred = widen(row.x[i]) - channels[i].mean;
      Wide<T> y =
          has_output ? widen(row.output[i]) : centred * channels[i].scale + channels[i].bias;
      if (has_gates) y = (row.gates >> i & 1) != 0 ? 1 : 0;
      const Wide<T> g = scalar::activate_backward(
          activation, has_other ? widen(row.grad[i]) + widen(row.other[i]) : widen(row.grad[i]), y);
      result[i] = convert<T>(g);
      sums[0][i] += g * centred;
      sums[1][i] += g;
    }
    if (arrays.grad != nullptr) store_some<kWhole>(arrays.grad + at, left, result);
  });
  worker.add_up(sums, partials, [&](int64_t c, const Wide<T>* totals) {
    grad_weight[c] = totals[0] * statistics.inverse_deviation(c);
    grad_bias[c] = totals[1];
  });
}

template <class T, bool kWhole>
COPPICE_KERNEL input_gradient_kernel(ColumnGrid grid, Statistics<Wide<T>> statistics, Wide<T> share,
                                     const Wide<T>* weight, const Wide<T>* bias,
                                     kernel::Activation activation, const Wide<T>* grad_weight,
                                     const Wide<T>* grad_bias, const T* input, const T* grad,
                                     T* grad_input) {
  // grad_input = scale * (g - offset - slope * (x - mean))
  struct Terms {
    Wide<T> mean, scale, bias, offset, slope;
  };
  struct Row {
    Pack<T> x, g;
  };
  const ColumnWorker<T> worker(grid);
  const int64_t left = worker.columns_left();
  Terms channels[kPackWidth<T>];
  worker.per_column(channels, [&](int64_t c) {
    const Wide<T> inverse = statistics.inverse_deviation(c);
    Terms terms{statistics.mean[c], weight[c] * inverse, bias != nullptr ? bias[c] : 0, 0, 0};
    if (share != 0) {
      terms.offset = share * grad_bias[c];
      terms.slope = share * grad_weight[c] * inverse;
    }
    return terms;
  });
  const auto load = [&](int64_t at) {
    return Row{load_some<kWhole>(input + at, left), load_some<kWhole>(grad + at, left)};
  };
  worker.template for_each_row<kBatch<kWhole, 2>>(load, [&](int64_t at, const Row& row) {
    Pack<T> result;
    COPPICE_UNROLL
    for (int i = 0; i < kPackWidth<T>; ++i) {
      const Terms& channel = channels[i];
      const Wide<T> centred = widen(row.x[i]) - channel.mean;
      const Wide<T> g = scalar::activate_backward(activation, widen(row.g[i]),
                                                  centred * channel.scale + channel.bias);
      result[i] = convert<T>(channel.scale * (g - channel.offset - channel.slope * centred));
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
      visit_packing<T>(grid.columns, {call.input.data}, [&]<class Whole>(Whole) {
        launch(context_, kOp, grid.blocks(), moments_kernel<T, Whole::value>, grid,
               call.input.as<T>(), PartialSums<double, 2>(context_, grid), Moments<Wide<T>>(call));
      });
    });
  }

  void run(const kernel::Normalize& call) override {
    context_.count_bytes(call.input, call.residual, call.output, call.gates);
    if (call.input.count() == 0) return;
    visit_floating(call.input.dtype, [&]<class T>(T) {
      using W = Wide<T>;
      const ColumnGrid grid = grid_for<T>(call.input);
      const auto start = [&]<class Whole>(Whole) {
        launch(context_, kOp, grid.blocks(),
               call.residual ? normalize_kernel<T, Whole::value, true>
                             : normalize_kernel<T, Whole::value, false>,
               grid, Statistics<W>(call.statistics), call.weight.as<W>(), call.bias.as<W>(),
               call.input.as<T>(), call.residual.as<T>(), call.activation, call.output.as<T>(),
               call.gates.as<uint8_t>());
      };
      visit_packing<T>(grid.columns, {call.input.data, call.residual.data, call.output.data},
                       start);
    });
  }

  void run(const kernel::NormalizeBackwardSums& call) override {
    context_.count_bytes(call.input, call.output, call.grad_output, call.other_grad, call.grad,
                         call.gates);
    if (call.input.count() == 0) return zero({&call.grad_weight, &call.grad_bias});
    visit_floating(call.input.dtype, [&]<class T>(T) {
      using W = Wide<T>;
      const ColumnGrid grid = grid_for<T>(call.input);
      const Statistics<W> statistics(call.statistics);
      const GradientArrays<T> arrays{call.input.as<T>(),       call.output.as<T>(),
                                     call.grad_output.as<T>(), call.other_grad.as<T>(),
                                     call.grad.as<T>(),        call.gates.as<uint8_t>()};
      const auto start = [&]<class Whole>(Whole) {
        launch(context_, kOp, grid.blocks(),
               call.output || call.other_grad || call.gates
                   ? gradient_sums_kernel<T, Whole::value, true>
                   : gradient_sums_kernel<T, Whole::value, false>,
               grid, arrays, statistics, call.weight.as<W>(), call.bias.as<W>(), call.activation,
               PartialSums<W, 2>(context_, grid), call.grad_weight.as<W>(), call.grad_bias.as<W>());
      };
      visit_packing<T>(
          grid.columns,
          {arrays.input, arrays.output, arrays.grad_output, arrays.other_grad, arrays.grad}, start);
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
               call.bias.as<W>(), call.activation, call.grad_weight.as<W>(), call.grad_bias.as<W>(),
               call.input.as<T>(), call.grad.as<T>(), call.grad_input.as<T>());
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
