#pragma once

#include "tensor/cuda/kernels/elements.h"
#include "tensor/cuda/kernels/launch.h"

// How blocks share out matrices whose columns are summed or scaled, such as the [pixels, channels]
// of channels-last images. A block takes a tile of columns over a chunk of rows. A thread keeps to
// one pack of columns, so what it knows of them stays in registers, and a warp reads adjacent
// bytes.
namespace coppice::cuda {

// Blocks enough to fill the largest cards about twice.
inline constexpr int64_t kEnoughBlocks = 1024;

struct ColumnGrid {
  int64_t blocks() const { return matrices * chunks * tiles; }

  int64_t matrices;
  int64_t rows;
  int64_t columns;
  int lanes;  // Threads side by side in a block: a power of two, up to a warp.
  int64_t tiles;
  int64_t chunks;
  int64_t chunk_rows;
};

// No size may be 0.
template <class T>
ColumnGrid column_grid(int64_t matrices, int64_t rows, int64_t columns) {
  constexpr int64_t kFewestRowsPerThread = 8;
  const int64_t packs = divide_up(columns, kPackWidth<T>);
  int lanes = 1;
  while (lanes < kWarpSize && lanes < packs) lanes *= 2;
  const int64_t tiles = divide_up(packs, lanes);
  const int64_t sweep = kBlockSize / lanes;
  const int64_t most_chunks = larger(1, kEnoughBlocks / (tiles * matrices));
  const int64_t chunk_rows =
      sweep * larger(kFewestRowsPerThread, divide_up(rows, sweep * most_chunks));
  return {matrices, rows, columns, lanes, tiles, divide_up(rows, chunk_rows), chunk_rows};
}

// One thread's share. The functions that say so hold a barrier: the whole block must call them.
template <class T>
class ColumnWorker {
 public:
  static constexpr int kWidth = kPackWidth<T>;

  __device__ explicit ColumnWorker(const ColumnGrid& grid) : grid_(grid) {
    // launch() keeps the number of blocks, and so these two, within an int.
    const auto tiles = static_cast<unsigned>(grid.tiles);
    const auto chunks = static_cast<unsigned>(grid.chunks);
    matrix_ = blockIdx.x / tiles / chunks;
    chunk_ = blockIdx.x / tiles % chunks;
    tile_start_ = int64_t{blockIdx.x % tiles} * grid.lanes * kWidth;
    lane_ = static_cast<int>(threadIdx.x) & (grid.lanes - 1);
  }

  __device__ int64_t first_column() const { return tile_start_ + lane_ * kWidth; }
  // From first_column() on. Threads past the last column have none, and visit no rows.
  __device__ int64_t columns_left() const { return grid_.columns - first_column(); }

  __device__ bool has_rows() const { return columns_left() > 0 && first_row() < end_row(); }
  __device__ int64_t first_offset() const { return offset_of(first_row()); }

  // Calls use(offset, load(offset)) for the thread's pack in each of its rows, in order. `kBatch`
  // loads are under way at once, which is what hides the latency of memory.
  template <int kBatch, class Load, class Use>
  __device__ void for_each_row(const Load& load, const Use& use) const {
    if (!has_rows()) return;
    const int64_t step = sweep() * grid_.columns;
    const int64_t end = offset_of(end_row());
    int64_t offset = first_offset();
    if constexpr (kBatch > 1) {
      for (; offset + (kBatch - 1) * step < end; offset += kBatch * step) {
        decltype(load(offset)) loaded[kBatch];
        COPPICE_UNROLL
        for (int i = 0; i < kBatch; ++i) loaded[i] = load(offset + i * step);
        COPPICE_UNROLL
        for (int i = 0; i < kBatch; ++i) use(offset + i * step, loaded[i]);
      }
    }
    for (; offset < end; offset += step) use(offset, load(offset));
  }

  // Sets mine[i] to compute(first_column() + i), which is worked out once a block. A barrier.
  template <class Value, class Compute>
  __device__ void per_column(Value (&mine)[kWidth], const Compute& compute) const {
    __shared__ Value tile[kWidth][kWarpSize];
    const int place = static_cast<int>(threadIdx.x);
    if (place < grid_.lanes * kWidth) {
      const int64_t column = tile_start_ + place;
      tile[place % kWidth][place / kWidth] = column < grid_.columns ? compute(column) : Value{};
    }
    __syncthreads();
    COPPICE_UNROLL
    for (int i = 0; i < kWidth; ++i) mine[i] = tile[i][lane_];
  }

  // Adds up the block's sums for each column, and calls store(index, total) once for each, with an
  // index into [matrices, columns, chunks]. A barrier.
  template <class Sum, class Store>
  __device__ void add_up(const Sum (&mine)[kWidth], const Store& store) const {
    __shared__ Sum tile[kWidth][kBlockSize + 1];  // The odd length spreads it over the banks.
    const int place = static_cast<int>(threadIdx.x);
    COPPICE_UNROLL
    for (int i = 0; i < kWidth; ++i) tile[i][place] = mine[i];
    __syncthreads();
    const int64_t column = tile_start_ + place;
    if (place < grid_.lanes * kWidth && column < grid_.columns) {
      Sum total = 0;
      for (int thread = place / kWidth; thread < kBlockSize; thread += grid_.lanes) {
        total += tile[place % kWidth][thread];
      }
      store((matrix_ * grid_.columns + column) * grid_.chunks + chunk_, total);
    }
    __syncthreads();  // The next call may reuse the tile.
  }

 private:
  __device__ int sweep() const { return kBlockSize / grid_.lanes; }
  __device__ int64_t first_row() const {
    return chunk_ * grid_.chunk_rows + static_cast<int>(threadIdx.x) / grid_.lanes;
  }
  __device__ int64_t end_row() const {
    return smaller((chunk_ + 1) * grid_.chunk_rows, grid_.rows);
  }
  __device__ int64_t offset_of(int64_t row) const {
    return (matrix_ * grid_.rows + row) * grid_.columns + first_column();
  }

  ColumnGrid grid_;
  int64_t matrix_;
  int64_t chunk_;
  int64_t tile_start_;
  int lane_;
};

}  // namespace coppice::cuda
