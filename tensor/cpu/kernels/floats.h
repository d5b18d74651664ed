#pragma once

#include <array>
#include <cstdint>

#include "tensor/backend/view.h"
#include "tensor/cpu/kernels/context.h"
#include "tensor/cpu/kernels/loops.h"

namespace coppice::cpu {

// Shows up to kRunLength elements of an fp32 or bf16 view as adjacent floats: in place if they are
// that already, and otherwise through a small buffer. This is why loops exist only for floats.
class FloatRun {
 public:
  FloatRun(const Loops& loops, const View& view, int64_t stride = 1)
      : loops_(loops), view_(view), stride_(stride) {}

  // Null for an operand that was left out.
  const float* read(int64_t offset, int64_t n) {
    if (!view_) return nullptr;
    if (!is_in_place()) load(offset, n);
    return is_in_place() ? view_.as<float>() + offset : buffer_.data();
  }

  // Where to put results, which commit() then stores.
  float* target(int64_t offset) {
    if (!view_) return nullptr;
    return is_in_place() ? view_.as<float>() + offset : buffer_.data();
  }
  void commit(int64_t offset, int64_t n) {
    if (view_ && !is_in_place()) store(offset, n);
  }

 private:
  bool is_in_place() const { return view_.dtype == DType::kFloat32 && stride_ == 1; }
  void load(int64_t offset, int64_t n);
  void store(int64_t offset, int64_t n);

  const Loops& loops_;
  const View& view_;
  int64_t stride_;
  alignas(64) std::array<float, kRunLength> buffer_;
};

// One element of an fp32 or bf16 view.
inline float load_float(const View& view, int64_t offset) {
  return view.dtype == DType::kFloat32 ? view.as<float>()[offset] : view.as<BFloat16>()[offset];
}

inline void store_float(const View& view, int64_t offset, float value) {
  if (view.dtype == DType::kFloat32) {
    view.as<float>()[offset] = value;
  } else {
    view.as<BFloat16>()[offset] = BFloat16(value);
  }
}

// Any number of adjacent elements, to and from floats.
void load_floats(const Loops& loops, const View& view, int64_t offset, float* floats, int64_t n);
void store_floats(const Loops& loops, const float* floats, const View& view, int64_t offset,
                  int64_t n);

// Shows whole rows of fp32 or bf16 [rows, n] views as floats: in place, or through one of two lines
// of a worker's scratch. Line 0 also serves for the result.
class FloatRows {
 public:
  static void reserve(Context& context, int64_t n) { context.reserve_for_workers(2 * n); }

  FloatRows(Context& context, int worker, int64_t n) : FloatRows(context, worker, n, n) {}
  // For views of different widths, which share lines of the `longest`.
  FloatRows(Context& context, int worker, int64_t n, int64_t longest)
      : loops_(context.loops),
        lines_(context.worker_scratch[worker].get<float>(2 * longest)),
        n_(n),
        longest_(longest) {}

  const float* read(const View& view, int64_t row, int line = 0) const {
    if (view.dtype == DType::kFloat32) return view.as<float>() + row * n_;
    load_floats(loops_, view, row * n_, lines_ + line * longest_, n_);
    return lines_ + line * longest_;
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
  int64_t longest_;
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
