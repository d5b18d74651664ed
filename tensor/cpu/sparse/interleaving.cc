#include "tensor/cpu/sparse/interleaving.h"

#include "tensor/cpu/sparse/loops.h"

namespace coppice::cpu {

bool copy_if_interleaving(Context& context, const kernel::Copy& call) {
  const SparseLoops& loops = *context.loops.sparse;
  const Shape& shape = call.input.shape;
  const int64_t lanes = context.loops.lanes;
  if (shape.rank() != 3 || shape[1] != lanes || call.input.dtype != DType::kFloat32 ||
      call.output.dtype != DType::kFloat32) {
    return false;
  }
  const int64_t n = shape[2];
  const Strides plain{lanes * n, n, 1};
  const Strides interleaved{lanes * n, 1, lanes};
  const bool interleaves = call.input.strides == plain && call.output.strides == interleaved;
  if (!interleaves && (call.input.strides != interleaved || call.output.strides != plain)) {
    return false;
  }
  const int64_t step = kTileElements / lanes;
  const int64_t tiles = divide_up(n, step);
  context.pool.for_each(shape[0] * tiles, [&](int64_t tile, int) {
    const int64_t first = tile % tiles * step;
    const auto start_of = [&](const View& view) {
      return view.as<float>() + tile / tiles * view.strides[0] + first * view.strides[2];
    };
    (interleaves ? loops.interleave : loops.deinterleave)(
        start_of(call.input), n, std::min(step, n - first), start_of(call.output));
  });
  return true;
}

}  // namespace coppice::cpu
