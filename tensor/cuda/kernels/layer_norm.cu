#include "tensor/backend/normalization.h"
#include "tensor/backend/scalar_math.h"
#include "tensor/cuda/families.h"
#include "tensor/cuda/kernels/columns.h"

namespace coppice::cuda {
namespace {

// The rows to normalise, and their statistics.
template <class T>
struct Rows {
  Rows(const View& input, const kernel::RowStatistics& statistics)
      : count(input.shape[0]),
        n(input.shape[1]),
        values(input.as<T>()),
        mean(statistics.mean.as<Wide<T>>()),
        inverse_deviation(statistics.inverse_deviation.as<Wide<T>>()) {}

  int64_t count;
  int64_t n;
  const T* values;
  Wide<T>* mean;
  Wide<T>* inverse_deviation;
};

// A warp takes a row, which stays in cache between its passes. Each thread takes every 32nd pack.
template <class T, bool kWhole>
struct RowWalk {
  using W = Wide<T>;
  using Values = Pack<W, kPackWidth<T>>;

  // The pack at `at` of a row of T or of W.
  template <class Stored>
  __device__ Values load(const Stored* row, int64_t at) const {
    Values values;
    COPPICE_UNROLL
    for (int part = 0; part < kPackWidth<T>; part += kPackWidth<Stored>) {
      const Pack<Stored> pack = load_some<kWhole>(row + at + part, n - at - part);
      COPPICE_UNROLL
      for (int i = 0; i < kPackWidth<Stored>; ++i) values[part + i] = widen(pack[i]);
    }
    return values;
  }

  // In these two, terms_at(at) gives a function of the place in that pack. The whole warp calls it.
  template <class TermsAt>
  __device__ W mean(const TermsAt& terms_at) const {
    W total = 0;
    for (int64_t at = lane() * kPackWidth<T>; at < n; at += kWarpSize * kPackWidth<T>) {
      const auto term = terms_at(at);
      COPPICE_UNROLL
      for (int i = 0; i < kPackWidth<T>; ++i) total += kWhole || at + i < n ? term(i) : 0;
    }
    return warp_sum(total) / static_cast<W>(n);
  }

  template <class TermsAt>
  __device__ void store(T* row, const TermsAt& terms_at) const {
    for (int64_t at = lane() * kPackWidth<T>; at < n; at += kWarpSize * kPackWidth<T>) {
      const auto term = terms_at(at);
      Pack<T> result;
      COPPICE_UNROLL
      for (int i = 0; i < kPackWidth<T>; ++i) result[i] = convert<T>(term(i));
      store_some<kWhole>(row + at, n - at, result);
    }
  }

  int64_t n;
};

template <class T, bool kWhole>
COPPICE_KERNEL layer_norm_kernel(Rows<T> rows, Wide<T> epsilon, const Wide<T>* __restrict__ weight,
                                 const Wide<T>* __restrict__ bias, T* __restrict__ output) {
  const RowWalk<T, kWhole> walk{rows.n};
  for (int64_t row = first_item<kWarpSize>(); row < rows.count; row += item_step<kWarpSize>()) {
    const T* values = rows.values + row * rows.n;
    const Wide<T> mean = walk.mean([&](int64_t at) {
      const auto x = walk.load(values, at);
      return [=](int i) { return x[i]; };
    });
    const Wide<T> variance = walk.mean([&](int64_t at) {
      const auto x = walk.load(values, at);
      return [=](int i) { return (x[i] - mean) * (x[i] - mean); };
    });
    const Wide<T> scale = 1 / scalar::sqrt_of(variance + epsilon);
    walk.store(output + row * rows.n, [&](int64_t at) {
      const auto x = walk.load(values, at);
      const auto w = walk.load(weight, at);
      const auto b = walk.load(bias, at);
      return [=](int i) { return (x[i] - mean) * scale * w[i] + b[i]; };
    });
    if (lane() == 0) {
      rows.mean[row] = mean;
      rows.inverse_deviation[row] = scale;
    }
  }
}

template <class T, bool kWhole>
COPPICE_KERNEL grad_input_kernel(Rows<T> rows, const Wide<T>* __restrict__ weight,
                                 const T* __restrict__ grad_output, T* __restrict__ grad_input) {
  using W = Wide<T>;
  const RowWalk<T, kWhole> walk{rows.n};
  for (int64_t row = first_item<kWarpSize>(); row < rows.count; row += item_step<kWarpSize>()) {
    const W mean = rows.mean[row];
    const W scale = rows.inverse_deviation[row];
    // The terms of formula(g, x_hat).
    const auto terms_of = [&](auto formula) {
      return [&, formula](int64_t at) {
        const auto x = walk.load(rows.values + row * rows.n, at);
        const auto dy = walk.load(grad_output + row * rows.n, at);
        const auto w = walk.load(weight, at);
        return [x, dy, w, mean, scale, formula](int i) {
          return formula(dy[i] * w[i], (x[i] - mean) * scale);
        };
      };
    };
    const W shift = walk.mean(terms_of([](W g, W) { return g; }));
    const W slope = walk.mean(terms_of([](W g, W x_hat) { return g * x_hat; }));
    walk.store(grad_input + row * rows.n,
               terms_of([=](W g, W x_hat) { return scale * (g - shift - x_hat * slope); }));
  }
}

template <class T, bool kWhole>
COPPICE_KERNEL grad_sums_kernel(Rows<T> rows, const T* __restrict__ grad_output, ColumnGrid grid,
                                PartialSums<Wide<T>, 2> partials, Wide<T>* grad_weight,
                                Wide<T>* grad_bias) {
  const ColumnWorker<T> worker(grid);
  Wide<T> sums[2][kPackWidth<T>] = {};
  const auto load = [&](int64_t at) {
    return load_some<kWhole>(grad_output + at, worker.columns_left());
  };
  worker.template for_each_row<kWhole ? 2 : 1>(load, [&](int64_t at, const Pack<T>& grad) {
    const Pack<T> x = load_some<kWhole>(rows.values + at, worker.columns_left());
    const int64_t row = at / rows.n;
    const Wide<T> mean = rows.mean[row];
    const Wide<T> scale = rows.inverse_deviation[row];
    COPPICE_UNROLL
    for (int i = 0; i < kPackWidth<T>; ++i) {
      sums[0][i] += widen(grad[i]) * ((widen(x[i]) - mean) * scale);
      sums[1][i] += widen(grad[i]);
    }
  });
  worker.add_up(sums, partials, [&](int64_t column, const Wide<T>* totals) {
    grad_weight[column] = totals[0];
    grad_bias[column] = totals[1];
  });
}

class LayerNorm final : public kernel::LayerNormKernels {
 public:
  explicit LayerNorm(StreamContext& context) : context_(context) {}

  void run(const kernel::LayerNorm& call) override {
    context_.count_bytes(call.input, call.output);
    visit_floating(call.input.dtype, [&]<class T>(T) {
      const Rows<T> rows(call.input, call.statistics);
      const auto start = [&]<class Whole>(Whole) {
        launch(context_, "layer_norm", blocks_for<kWarpSize>(rows.count),
               layer_norm_kernel<T, Whole::value>, rows, static_cast<Wide<T>>(call.epsilon),
               call.weight.as<Wide<T>>(), call.bias.as<Wide<T>>(), call.output.as<T>());
      };
      visit_packing<T>(rows.n, {rows.values, call.weight.data, call.bias.data, call.output.data},
                       start);
    });
  }

  void run(const kernel::LayerNormBackward& call) override {
    constexpr const char* kOp = "layer_norm backward";
    context_.count_bytes(call.input, call.grad_output, call.grad_input, call.input,
                         call.grad_output);
    visit_floating(call.input.dtype, [&]<class T>(T) {
      using W = Wide<T>;
      const Rows<T> rows(call.input, call.statistics);
      if (rows.count == 0) {
        context_.zero(kOp, call.grad_weight.data, rows.n * sizeof(W));
        return context_.zero(kOp, call.grad_bias.data, rows.n * sizeof(W));
      }
      const ColumnGrid grid = column_grid<T>(1, rows.count, rows.n);
      const T* grad = call.grad_output.as<T>();
      const auto start = [&]<class Whole>(Whole) {
        launch(context_, kOp, blocks_for<kWarpSize>(rows.count), grad_input_kernel<T, Whole::value>,
               rows, call.weight.as<W>(), grad, call.grad_input.as<T>());
        launch(context_, kOp, grid.blocks(), grad_sums_kernel<T, Whole::value>, rows, grad, grid,
               PartialSums<W, 2>(context_, grid), call.grad_weight.as<W>(), call.grad_bias.as<W>());
      };
      visit_packing<T>(rows.n, {rows.values, grad, call.weight.data, call.grad_input.data}, start);
    });
  }

 private:
  StreamContext& context_;
};

}  // namespace

std::unique_ptr<kernel::LayerNormKernels> make_layer_norm(StreamContext& context) {
  return std::make_unique<LayerNorm>(context);
}

}  // namespace coppice::cuda
