#pragma once

#include <cstdint>

#include "tensor/cpu/context.h"
#include "tensor/cpu/float_run.h"

namespace coppice::cpu {

// Shows whole rows of fp32 or bf16 [rows, n] views as floats: in place, or through one of two lines
// of a worker's scratch. Line 0 also serves for the result.
class FloatRows {
 public:
  static void reserve(Context& context, int64_t n) { context.reserve_for_workers(2 * n); }

  FloatRows(Context& context, int worker, int64_t n)
      : loops_(context.loops), lines_(context.worker_scratch[worker].get<float>(2 * n)), n_(n) {}

  const float* read(const View& view, int64_t row, int line = 0) const {
    if (view.dtype == DType::kFloat32) return view.as<float>() + row * n_;
    load_floats(loops_, view, row * n_, lines_ + line * n_, n_);
    return lines_ + line * n_;
  }

  // Where to put results, which commit() then stores.
  float* target(const View& view, int64_t row) const {
    return view.dtype == DType::kFloat32 ? view.as<float>() + row * n_ : lines_;
  }
  void commit(const View& view, int64_t row) const {
    if (view.dtype != DType::kFloat32) store_floats(loops_, lines_, view, row * n_, n_);
  }

 private:
  const Loops& loops_;
  float* lines_;
  int64_t n_;
};

// Calls body(floats, row) for each row of `view`. Each tile of `tile_rows` rows is done in order.
template <class Body>
void for_each_float_row(Context& context, const View& view, int64_t tile_rows, const Body& body) {
  if (view.count() == 0) return;
  const int64_t rows = view.shape[0];
  FloatRows::reserve(context, view.shape[1]);
  context.pool.for_each(divide_up(rows, tile_rows), [&](int64_t tile, int worker) {
    const FloatRows floats(context, worker, view.shape[1]);
    const int64_t end = std::min(rows, (tile + 1) * tile_rows);
    for (int64_t row = tile * tile_rows; row < end; ++row) body(floats, row);
  });
}

inline int64_t rows_per_tile(const View& view) {
  return divide_up(kTileElements, std::max<int64_t>(view.shape[1], 1));
}

}  // namespace coppice::cpu
