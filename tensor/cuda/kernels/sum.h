#pragma once

#include "tensor/cuda/kernels/columns.h"

// The kernels of kernel::Sum, over the middle axis of [outer, n, inner]. A long sum is cut into
// chunks by its shape. For rows, a second launch adds up the partial sums.
namespace coppice::cuda {

// Where sums of type W go.
template <class W>
struct SumOutput {
  __device__ void operator()(int64_t index, W sum) const {
    if (std::is_same_v<W, float> && is_bf16) {
      static_cast<BFloat16*>(data)[index] = convert<BFloat16>(sum * scale);
    } else {
      static_cast<W*>(data)[index] = sum * scale;
    }
  }

  void* data;
  W scale = 1;
  bool is_bf16 = false;
};

// A thread for each sum.
template <class T>
COPPICE_KERNEL short_sums_kernel(const T* __restrict__ input, int64_t sums, int64_t n,
                                 int64_t inner, SumOutput<Wide<T>> output) {
  for (int64_t item = first_item(); item < sums; item += item_step()) {
    const int64_t start = item / inner * n * inner + item % inner;
    Wide<T> sum = 0;
    for (int64_t i = 0; i < n; ++i) sum += widen(input[start + i * inner]);
    output(item, sum);
  }
}

// A warp for each chunk of each row. The output is [rows, chunks].
template <class T, bool kWhole>
COPPICE_KERNEL row_sums_kernel(const T* __restrict__ input, int64_t rows, int64_t n, int64_t chunks,
                               int64_t chunk_length, SumOutput<Wide<T>> output) {
  constexpr int kWidth = kPackWidth<T>;
  for (int64_t item = first_item<kWarpSize>(); item < rows * chunks;
       item += item_step<kWarpSize>()) {
    const T* row = input + item / chunks * n;
    const int64_t start = item % chunks * chunk_length;
    const int64_t end = smaller(start + chunk_length, n);
    Wide<T> sum = 0;
    for (int64_t at = start + lane() * kWidth; at < end; at += kWarpSize * kWidth) {
      const Pack<T> pack = load_some<kWhole>(row + at, end - at);
      Wide<T> pack_sum = 0;
      COPPICE_UNROLL
      for (int i = 0; i < kWidth; ++i) pack_sum += widen(pack[i]);
      sum += pack_sum;
    }
    sum = warp_sum(sum);
    if (lane() == 0) output(item, sum);
  }
}

template <class T, bool kWhole>
COPPICE_KERNEL column_sums_kernel(const T* __restrict__ input, ColumnGrid grid,
                                  PartialSums<Wide<T>, 1> partials, SumOutput<Wide<T>> output) {
  const ColumnWorker<T> worker(grid);
  Wide<T> sums[1][kPackWidth<T>] = {};
  const auto load = [&](int64_t at) {
    return load_some<kWhole>(input + at, worker.columns_left());
  };
  worker.template for_each_row<kWhole ? 4 : 1>(load, [&](int64_t, const Pack<T>& pack) {
    COPPICE_UNROLL
    for (int i = 0; i < kPackWidth<T>; ++i) sums[0][i] += widen(pack[i]);
  });
  worker.add_up(sums, partials, [&](int64_t at, const Wide<T>* totals) { output(at, totals[0]); });
}

// How many of a row's `n` elements one warp takes, so that few long rows still fill the card.
inline int64_t chunk_length_for(int64_t rows, int64_t n) {
  constexpr int64_t kGranule = 2048;
  const int64_t most_chunks = larger(1, kEnoughBlocks * (kBlockSize / kWarpSize) / rows);
  return kGranule * divide_up(n, kGranule * most_chunks);
}

template <class T>
void sum_rows(StreamContext& context, const T* input, int64_t rows, int64_t n, int64_t chunk_length,
              const SumOutput<Wide<T>>& output) {
  const int64_t chunks = divide_up(n, chunk_length);
  visit_packing<T>(n, {input}, [&]<class Whole>(Whole) {
    launch(context, "sum", blocks_for<kWarpSize>(rows * chunks), row_sums_kernel<T, Whole::value>,
           input, rows, n, chunks, chunk_length, output);
  });
}

// How much room sum_long_rows() needs.
inline int64_t partials_of_rows(int64_t rows, int64_t n) {
  return rows * divide_up(n, chunk_length_for(rows, n));
}

template <class T>
void sum_long_rows(StreamContext& context, const T* input, int64_t rows, int64_t n,
                   Wide<T>* partials, const SumOutput<Wide<T>>& output) {
  const int64_t chunk_length = chunk_length_for(rows, n);
  const int64_t chunks = divide_up(n, chunk_length);
  sum_rows(context, input, rows, n, chunk_length,
           chunks > 1 ? SumOutput<Wide<T>>{partials} : output);
  if (chunks > 1) sum_rows(context, partials, rows, chunks, chunks, output);
}

template <class T>
void sum(StreamContext& context, const T* input, int64_t outer, int64_t n, int64_t inner,
         const SumOutput<Wide<T>>& output) {
  const int64_t sums = outer * inner;
  if (sums == 0) return;
  if (n < kWarpSize) {
    return launch(context, "sum", blocks_for(sums), short_sums_kernel<T>, input, sums, n, inner,
                  output);
  }
  if (inner == 1) {
    const int64_t room = partials_of_rows(outer, n);
    return sum_long_rows(context, input, outer, n,
                         room > outer ? context.workspace<Wide<T>>(room) : nullptr, output);
  }
  const ColumnGrid grid = column_grid<T>(outer, n, inner);
  visit_packing<T>(inner, {input}, [&]<class Whole>(Whole) {
    launch(context, "sum", grid.blocks(), column_sums_kernel<T, Whole::value>, input, grid,
           PartialSums<Wide<T>, 1>(context, grid), output);
  });
}

}  // namespace coppice::cuda
