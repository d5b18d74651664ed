#include "tensor/backend/normalization.h"
#include "tensor/backend/scalar_math.h"
#include "tensor/cuda/families.h"
#include "tensor/cuda/kernels/sum.h"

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

// The whole warp calls it.
template <class Term>
__device__ auto row_mean(int64_t n, const Term& term) {
  decltype(term(0)) total = 0;
  for (int64_t i = lane(); i < n; i += kWarpSize) total += term(i);
  return warp_sum(total) / static_cast<decltype(total)>(n);
}

// In the next two, a warp takes a row, which stays in cache between its passes.
template <class T>
COPPICE_KERNEL layer_norm_kernel(Rows<T> rows, Wide<T> epsilon, const Wide<T>* __restrict__ weight,
                                 const Wide<T>* __restrict__ bias, T* __restrict__ output) {
  const int64_t n = rows.n;
  for (int64_t row = first_item<kWarpSize>(); row < rows.count; row += item_step<kWarpSize>()) {
    const T* x = rows.values + row * n;
    const Wide<T> mean = row_mean(n, [&](int64_t i) { return widen(x[i]); });
    const auto centred = [&](int64_t i) { return widen(x[i]) - mean; };
    const Wide<T> variance = row_mean(n, [&](int64_t i) { return centred(i) * centred(i); });
    const Wide<T> scale = 1 / scalar::sqrt_of(variance + epsilon);
    for (int64_t i = lane(); i < n; i += kWarpSize) {
      output[row * n + i] = convert<T>(centred(i) * scale * weight[i] + bias[i]);
    }
    if (lane() == 0) {
      rows.mean[row] = mean;
      rows.inverse_deviation[row] = scale;
    }
  }
}

template <class T>
COPPICE_KERNEL grad_input_kernel(Rows<T> rows, const Wide<T>* __restrict__ weight,
                                 const T* __restrict__ grad_output, T* __restrict__ grad_input) {
  const int64_t n = rows.n;
  for (int64_t row = first_item<kWarpSize>(); row < rows.count; row += item_step<kWarpSize>()) {
    const Wide<T> mean = rows.mean[row];
    const Wide<T> scale = rows.inverse_deviation[row];
    const auto x_hat = [&](int64_t i) { return (widen(rows.values[row * n + i]) - mean) * scale; };
    const auto g = [&](int64_t i) { return widen(grad_output[row * n + i]) * weight[i]; };
    const Wide<T> shift = row_mean(n, g);
    const Wide<T> slope = row_mean(n, [&](int64_t i) { return g(i) * x_hat(i); });
    for (int64_t i = lane(); i < n; i += kWarpSize) {
      grad_input[row * n + i] = convert<T>(scale * (g(i) - shift - x_hat(i) * slope));
    }
  }
}

// Both outputs are [columns, chunks].
template <class T, bool kWhole>
COPPICE_KERNEL grad_sums_kernel(Rows<T> rows, const T* __restrict__ grad_output, ColumnGrid grid,
                                SumOutput<Wide<T>> grad_weight, SumOutput<Wide<T>> grad_bias) {
  const ColumnWorker<T> worker(grid);
  Wide<T> products[kPackWidth<T>] = {};
  Wide<T> sums[kPackWidth<T>] = {};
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
      products[i] += widen(grad[i]) * ((widen(x[i]) - mean) * scale);
      sums[i] += widen(grad[i]);
    }
  });
  worker.add_up(products, grad_weight);
  worker.add_up(sums, grad_bias);
}

class LayerNorm final : public kernel::LayerNormKernels {
 public:
  explicit LayerNorm(StreamContext& context) : context_(context) {}

  void run(const kernel::LayerNorm& call) override {
    context_.count_bytes(call.input, call.output);
    visit_floating(call.input.dtype, [&]<class T>(T) {
      const Rows<T> rows(call.input, call.statistics);
      launch(context_, "layer_norm", blocks_for<kWarpSize>(rows.count), layer_norm_kernel<T>, rows,
             static_cast<Wide<T>>(call.epsilon), call.weight.as<Wide<T>>(), call.bias.as<Wide<T>>(),
             call.output.as<T>());
    });
  }

  void run(const kernel::LayerNormBackward& call) override {
    context_.count_bytes(call.input, call.grad_output, call.grad_input);
    visit_floating(call.input.dtype, [&]<class T>(T) {
      const Rows<T> rows(call.input, call.statistics);
      launch(context_, kBackward, blocks_for<kWarpSize>(rows.count), grad_input_kernel<T>, rows,
             call.weight.as<Wide<T>>(), call.grad_output.as<T>(), call.grad_input.as<T>());
      sum_grads(rows, call);
    });
  }

 private:
  static constexpr const char* kBackward = "layer_norm backward";

  template <class T>
  void sum_grads(const Rows<T>& rows, const kernel::LayerNormBackward& call) {
    using Output = SumOutput<Wide<T>>;
    const int64_t n = rows.n;
    const T* grad = call.grad_output.as<T>();
    if (rows.count == 0) {
      sum<T>(context_, grad, 1, 0, n, Output{call.grad_weight.data});
      return sum<T>(context_, grad, 1, 0, n, Output{call.grad_bias.data});
    }
    context_.count_bytes(call.input, call.grad_output);
    const ColumnGrid grid = column_grid<T>(1, rows.count, n);
    Wide<T>* products = context_.workspace<Wide<T>>(2 * n * grid.chunks);
    Wide<T>* sums = products + n * grid.chunks;
    visit_packing<T>(n, {rows.values, grad}, [&]<class Whole>(Whole) {
      launch(context_, kBackward, grid.blocks(), grad_sums_kernel<T, Whole::value>, rows, grad,
             grid, Output{products}, Output{sums});
    });
    sum_rows(context_, products, n, grid.chunks, grid.chunks, Output{call.grad_weight.data});
    sum_rows(context_, sums, n, grid.chunks, grid.chunks, Output{call.grad_bias.data});
  }

  StreamContext& context_;
};

}  // namespace

std::unique_ptr<kernel::LayerNormKernels> make_layer_norm(StreamContext& context) {
  return std::make_unique<LayerNorm>(context);
}

}  // namespace coppice::cuda
