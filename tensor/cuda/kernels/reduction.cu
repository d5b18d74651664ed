#include "tensor/backend/reduction.h"
#include "tensor/backend/scalar_math.h"
#include "tensor/cuda/families.h"
#include "tensor/cuda/kernels/sum.h"

namespace coppice::cuda {
namespace {

template <class T>
COPPICE_KERNEL centered_sums_kernel(ColumnGrid grid, const T* __restrict__ input,
                                    const Wide<T>* __restrict__ center,
                                    const T* __restrict__ factor, PartialSums<Wide<T>, 2> partials,
                                    Wide<T>* sums, Wide<T>* products) {
  const ColumnWorker<T> worker(grid);
  const int64_t matrix = worker.first_offset() / (grid.rows * grid.columns);
  const int64_t first_center = matrix * grid.columns + worker.first_column();
  Wide<T> own[2][kPackWidth<T>] = {};
  const auto load = [&](int64_t at) { return load_some<false>(input + at, worker.columns_left()); };
  worker.template for_each_row<1>(load, [&](int64_t at, const Pack<T>& pack) {
    COPPICE_UNROLL
    for (int i = 0; i < kPackWidth<T>; ++i) {
      if (i >= worker.columns_left()) continue;
      const Wide<T> difference = widen(pack[i]) - center[first_center + i];
      const Wide<T> term = factor ? widen(factor[at + i]) : difference;
      own[0][i] += term;
      own[1][i] += term * difference;
    }
  });
  worker.add_up(own, partials, [&](int64_t at, const Wide<T>* totals) {
    sums[at] = totals[0];
    products[at] = totals[1];
  });
}

// A thread for each lane.
template <class T>
COPPICE_KERNEL cumulative_sum_kernel(bool reversed, int64_t lanes, int64_t n, int64_t inner,
                                     const T* __restrict__ input, T* __restrict__ output) {
  for (int64_t item = first_item(); item < lanes; item += item_step()) {
    std::conditional_t<std::is_same_v<T, int64_t>, int64_t, double> sum = 0;
    for (int64_t i = 0; i < n; ++i) {
      const int64_t at = (item / inner * n + (reversed ? n - 1 - i : i)) * inner + item % inner;
      sum += widen(input[at]);
      output[at] = convert<T>(sum);
    }
  }
}

// One round of a merge sort of each row's places. `from` has sorted runs of `width`, or is null in
// the first round. Each place finds its rank in the neighbouring run by bisection. `to` [rows, k]
// takes the first k of each row.
template <class T>
COPPICE_KERNEL merge_kernel(bool descending, int64_t rows, int64_t n, int64_t width, int64_t k,
                            const T* input, const int64_t* from, int64_t* to) {
  for (int64_t item = first_item(); item < rows * n; item += item_step()) {
    const int64_t row = item / n;
    const int64_t at = item % n;
    const auto place_at = [&](int64_t i) { return from ? from[row * n + i] : i; };
    const Wide<T> mine = widen(input[row * n + place_at(at)]);
    const bool is_left = at / width % 2 == 0;
    const int64_t start = smaller(((at / width) ^ 1) * width, n);
    int64_t low = start;
    for (int64_t high = smaller(start + width, n); low < high;) {
      const int64_t middle = (low + high) / 2;
      const Wide<T> other = widen(input[row * n + place_at(middle)]);
      if (is_left ? scalar::sorts_before(descending, other, mine)
                  : !scalar::sorts_before(descending, mine, other)) {
        low = middle + 1;
      } else {
        high = middle;
      }
    }
    const int64_t rank = at - (is_left ? 0 : width) + low - start;
    if (rank < k) to[row * k + rank] = place_at(at);
  }
}

// Searches [outer, n, inner] along n, in chunks. With `candidates`, [outer, inner, length], it
// looks only at the places that an earlier launch found.
struct ExtremeSearch {
  bool largest;
  int64_t searches;  // outer * inner
  int64_t n;
  int64_t inner;
  int64_t length;
  int64_t chunks;
  int64_t chunk_length;
  const int64_t* candidates = nullptr;
};

template <class W>
struct Extreme {
  // Takes the other if it is the better one, or as good and earlier.
  __device__ void consider(bool largest, W other_value, int64_t other_index) {
    if (other_index < 0) return;
    if (index < 0 || (other_index < index ? !scalar::displaces(largest, value, other_value)
                                          : scalar::displaces(largest, other_value, value))) {
      value = other_value;
      index = other_index;
    }
  }

  W value = 0;
  int64_t index = -1;
};

// A thread or a warp for each chunk. `found` is [outer, inner, chunks].
template <class T, int kGroup>
COPPICE_KERNEL extreme_kernel(ExtremeSearch search, const T* input, int64_t* found) {
  const int64_t items = search.searches * search.chunks;
  for (int64_t item = first_item<kGroup>(); item < items; item += item_step<kGroup>()) {
    const int64_t line = item / search.chunks;
    const T* values = input + line / search.inner * search.n * search.inner + line % search.inner;
    const int64_t start = item % search.chunks * search.chunk_length;
    const int64_t end = smaller(start + search.chunk_length, search.length);
    Extreme<Wide<T>> best;
    for (int64_t i = start + lane<kGroup>(); i < end; i += kGroup) {
      const int64_t index = search.candidates ? search.candidates[line * search.length + i] : i;
      best.consider(search.largest, widen(values[index * search.inner]), index);
    }
    for (int distance = kGroup / 2; distance > 0; distance /= 2) {
      const Wide<T> value = __shfl_xor_sync(kWholeWarp, best.value, distance);
      best.consider(search.largest, value, __shfl_xor_sync(kWholeWarp, best.index, distance));
    }
    if (lane<kGroup>() == 0) found[item] = best.index;
  }
}

// In the next three, a warp takes a row, which stays in cache between its passes.
template <class T, class Result>
COPPICE_KERNEL softmax_kernel(bool logarithm, int64_t rows, int64_t n, int64_t pitch,
                              const T* __restrict__ input, Result* __restrict__ output) {
  for (int64_t row = first_item<kWarpSize>(); row < rows; row += item_step<kWarpSize>()) {
    const T* x = input + row * pitch;
    constexpr auto kMaximum = kernel::BinaryOp::kMaximum;
    Wide<T> top = widen(x[0]);
    for (int64_t i = lane(); i < n; i += kWarpSize)
      top = scalar::binary<kMaximum>(top, widen(x[i]));
    for (int distance = kWarpSize / 2; distance > 0; distance /= 2) {
      top = scalar::binary<kMaximum>(top, __shfl_xor_sync(kWholeWarp, top, distance));
    }
    Wide<T> total = 0;
    for (int64_t i = lane(); i < n; i += kWarpSize) total += scalar::exp_of(widen(x[i]) - top);
    total = warp_sum(total);
    const Wide<T> log_total = scalar::log_of(total);
    for (int64_t i = lane(); i < n; i += kWarpSize) {
      const Wide<T> shifted = widen(x[i]) - top;
      output[row * pitch + i] =
          convert<Result>(logarithm ? shifted - log_total : scalar::exp_of(shifted) / total);
    }
    for (int64_t i = n + lane(); i < pitch; i += kWarpSize) output[row * pitch + i] = Result{};
  }
}

template <class T, class Result>
COPPICE_KERNEL softmax_backward_kernel(bool logarithm, int64_t rows, int64_t n,
                                       const T* __restrict__ grad_output,
                                       const T* __restrict__ output,
                                       Result* __restrict__ grad_input) {
  for (int64_t row = first_item<kWarpSize>(); row < rows; row += item_step<kWarpSize>()) {
    const int64_t end = (row + 1) * n;
    Wide<T> total = 0;
    for (int64_t i = row * n + lane(); i < end; i += kWarpSize) {
      total += logarithm ? widen(grad_output[i]) : widen(grad_output[i]) * widen(output[i]);
    }
    total = warp_sum(total);
    for (int64_t i = row * n + lane(); i < end; i += kWarpSize) {
      const Wide<T> g = widen(grad_output[i]);
      const Wide<T> y = widen(output[i]);
      grad_input[i] = convert<Result>(logarithm ? g - scalar::exp_of(y) * total : y * (g - total));
    }
  }
}

template <class T>
COPPICE_KERNEL label_rank_kernel(int64_t rows, int64_t classes, const T* scores,
                                 const int64_t* labels, int64_t* rank) {
  for (int64_t row = first_item<kWarpSize>(); row < rows; row += item_step<kWarpSize>()) {
    const T* score = scores + row * classes;
    const int64_t label = labels[row];
    const bool is_ranked = label >= 0 && label < classes && !scalar::is_nan(widen(score[label]));
    int64_t before = 0;
    for (int64_t i = lane(); i < classes; i += kWarpSize) {
      before += !is_ranked || scalar::ranks_before(widen(score[i]), i, widen(score[label]), label);
    }
    before = warp_sum(before);
    if (lane() == 0) rank[row] = before;
  }
}

class Reduction final : public kernel::ReductionKernels {
 public:
  explicit Reduction(StreamContext& context) : context_(context) {}

  void run(const kernel::Sum& call) override {
    context_.count_bytes(call.input, call.output);
    const Shape& shape = call.input.shape;
    visit_numeric(call.input.dtype, [&]<class T>(T) {
      sum<T>(context_, call.input.as<T>(), shape[0], shape[1], shape[2],
             {call.output.data, static_cast<Wide<T>>(call.scale),
              call.output.dtype == DType::kBFloat16});
    });
  }

  void run(const kernel::CenteredSums& call) override {
    context_.count_bytes(call.input, call.factor);
    const Shape& shape = call.input.shape;
    const int64_t count = call.sums.count();
    if (count == 0) return;
    visit_floating(call.input.dtype, [&]<class T>(T) {
      using W = Wide<T>;
      if (shape[1] == 0) {
        sum<W>(context_, nullptr, count, 0, 1, {call.sums.data});
        return sum<W>(context_, nullptr, count, 0, 1, {call.products.data});
      }
      const ColumnGrid grid = column_grid<T>(shape[0], shape[1], shape[2]);
      launch(context_, "centered sums", grid.blocks(), centered_sums_kernel<T>, grid,
             call.input.as<T>(), call.center.as<W>(), call.factor.as<T>(),
             PartialSums<W, 2>(context_, grid), call.sums.as<W>(), call.products.as<W>());
    });
  }

  void run(const kernel::CumulativeSum& call) override {
    context_.count_bytes(call.input, call.output);
    const Shape& shape = call.input.shape;
    const int64_t lanes = shape[0] * shape[2];
    visit_numeric(call.input.dtype, [&]<class T>(T) {
      launch(context_, "cumsum", blocks_for(lanes), cumulative_sum_kernel<T>, call.reversed, lanes,
             shape[1], shape[2], call.input.as<T>(), call.output.as<T>());
    });
  }

  void run(const kernel::Sort& call) override {
    context_.count_bytes(call.input, call.index);
    if (call.index.count() == 0) return;
    const int64_t count = call.input.count();
    const int64_t n = call.input.shape[1];
    int64_t* const room = context_.workspace<int64_t>(2 * count);
    const int64_t* from = nullptr;
    for (int64_t width = 1; from != call.index.data; width *= 2) {
      const bool is_last = 2 * width >= n;
      int64_t* to = is_last ? call.index.as<int64_t>() : room + (from == room ? count : 0);
      visit_numeric(call.input.dtype, [&]<class T>(T) {
        launch(context_, "sort", blocks_for(count), merge_kernel<T>, call.descending, count / n, n,
               width, is_last ? call.index.shape[1] : n, call.input.as<T>(), from, to);
      });
      from = to;
    }
  }

  void run(const kernel::FindExtreme& call) override {
    context_.count_bytes(call.input, call.index);
    const int64_t searches = call.index.count();
    if (searches == 0) return;
    const int64_t n = call.input.shape[1];
    const int64_t inner = call.input.shape[2];
    const int64_t chunk_length = chunk_length_for(searches, n);
    const int64_t chunks = divide_up(n, chunk_length);
    auto* found =
        chunks > 1 ? context_.workspace<int64_t>(searches * chunks) : call.index.as<int64_t>();
    find(call.input, {call.largest, searches, n, inner, n, chunks, chunk_length}, found);
    if (chunks > 1) {
      find(call.input, {call.largest, searches, n, inner, chunks, 1, chunks, found},
           call.index.as<int64_t>());
    }
  }

  void run(const kernel::Softmax& call) override {
    context_.count_bytes(call.input, call.output);
    if (call.input.count() == 0) return;
    const Shape& shape = call.input.shape;
    visit_narrowing(call.input, call.output, [&]<class T, class Result>(T, Result) {
      launch(context_, "softmax", blocks_for<kWarpSize>(shape[0]), softmax_kernel<T, Result>,
             call.logarithm, shape[0], shape[1] - call.padding, shape[1], call.input.as<T>(),
             call.output.as<Result>());
    });
  }

  void run(const kernel::SoftmaxBackward& call) override {
    context_.count_bytes(call.grad_output, call.output, call.grad_input);
    if (call.output.count() == 0) return;
    const Shape& shape = call.output.shape;
    visit_narrowing(call.output, call.grad_input, [&]<class T, class Result>(T, Result) {
      launch(context_, "softmax backward", blocks_for<kWarpSize>(shape[0]),
             softmax_backward_kernel<T, Result>, call.logarithm, shape[0], shape[1],
             call.grad_output.as<T>(), call.output.as<T>(), call.grad_input.as<Result>());
    });
  }

  void run(const kernel::LabelRank& call) override {
    context_.count_bytes(call.scores);
    const Shape& shape = call.scores.shape;
    visit_floating(call.scores.dtype, [&]<class T>(T) {
      launch(context_, "label_rank", blocks_for<kWarpSize>(shape[0]), label_rank_kernel<T>,
             shape[0], shape[1], call.scores.as<T>(), call.labels.as<int64_t>(),
             call.rank.as<int64_t>());
    });
  }

 private:
  void find(const View& input, const ExtremeSearch& search, int64_t* found) {
    const int64_t items = search.searches * search.chunks;
    visit_numeric(input.dtype, [&]<class T>(T) {
      // Neighbouring threads should read neighbouring elements.
      if (search.length < kWarpSize || search.inner >= kWarpSize) {
        launch(context_, "find_extreme", blocks_for(items), extreme_kernel<T, 1>, search,
               input.as<T>(), found);
      } else {
        launch(context_, "find_extreme", blocks_for<kWarpSize>(items), extreme_kernel<T, kWarpSize>,
               search, input.as<T>(), found);
      }
    });
  }

  StreamContext& context_;
};

}  // namespace

std::unique_ptr<kernel::ReductionKernels> make_reduction(StreamContext& context) {
  return std::make_unique<Reduction>(context);
}

}  // namespace coppice::cuda
