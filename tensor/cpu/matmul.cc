#include "tensor/cpu/families.h"
#include "tensor/cpu/float_run.h"
#include "tensor/cpu/onednn.h"

namespace coppice::cpu {
namespace {

// A batch of matrices, as floats.
class Operand {
 public:
  explicit Operand(const View& view)
      : view_(view), data_(view.as<float>()), batch_stride_(view.strides[0]) {}

  int64_t floats_to_widen() const {
    return view_.dtype == DType::kFloat32 ? 0 : distinct_matrices() * matrix_size();
  }

  void widen_into(Context& context, float* floats) {
    if (floats_to_widen() == 0) return;
    const int64_t size = matrix_size();
    const int64_t pieces = divide_up(size, kTileElements);
    context.pool.for_each(distinct_matrices() * pieces, [&](int64_t tile, int) {
      const int64_t matrix = tile / pieces;
      const int64_t begin = tile % pieces * kTileElements;
      load_floats(context.loops, view_, matrix * view_.strides[0] + begin,
                  floats + matrix * size + begin, std::min(kTileElements, size - begin));
    });
    data_ = floats;
    batch_stride_ = distinct_matrices() == 1 ? 0 : size;
  }

  onednn::Matrix from(int64_t matrix, int64_t row, int64_t column) const {
    const Strides& strides = view_.strides;
    const bool is_transposed = strides[1] != view_.shape[2] || strides[2] != 1;
    return {data_ + matrix * batch_stride_ + row * strides[1] + column * strides[2], is_transposed,
            is_transposed ? view_.shape[1] : view_.shape[2]};
  }

 private:
  int64_t matrix_size() const { return view_.shape[1] * view_.shape[2]; }
  int64_t distinct_matrices() const { return view_.strides[0] == 0 ? 1 : view_.shape[0]; }

  const View& view_;
  const float* data_;
  int64_t batch_stride_;
};

// Large blocks repack their operands less often; small ones spread over more threads. k is never
// cut, so there are no partial sums.
std::array<int64_t, 2> block_of(int64_t batch, int64_t m, int64_t n, int64_t k) {
  constexpr int64_t kLargestSide = 512;
  constexpr int64_t kSmallestSide = 64;
  constexpr int64_t kEnoughBlocks = 4;
  constexpr int64_t kLeastMultiplications = int64_t{1} << 21;
  std::array block = {m, n};
  while (true) {
    int64_t& side = block[0] > block[1] ? block[0] : block[1];
    const int64_t blocks = batch * divide_up(m, block[0]) * divide_up(n, block[1]);
    const bool wants_threads = blocks < kEnoughBlocks && side >= 2 * kSmallestSide &&
                               block[0] * block[1] * k >= 2 * kLeastMultiplications;
    if (side <= kLargestSide && !wants_threads) return block;
    side = divide_up(side, 32) * 16;
  }
}

class Matmul final : public Family<kernel::MatmulKernels> {
 public:
  using Family::Family;

  void run(const kernel::Matmul& call) override {
    const int64_t batch = call.output.shape[0];
    const int64_t m = call.output.shape[1];
    const int64_t n = call.output.shape[2];
    const int64_t k = call.a.shape[2];
    if (call.output.count() == 0) return;
    if (!is_tuned(call.a.dtype) || k == 0) return context_.reference.run(call);

    Operand a(call.a);
    Operand b(call.b);
    float* widened = context_.operand_scratch.get<float>(a.floats_to_widen() + b.floats_to_widen());
    a.widen_into(context_, widened);
    b.widen_into(context_, widened + a.floats_to_widen());

    const std::array block = block_of(batch, m, n, k);
    const bool narrows = call.output.dtype == DType::kBFloat16;
    if (narrows) context_.reserve_for_workers(block[0] * block[1]);
    const int64_t down = divide_up(m, block[0]);
    const int64_t across = divide_up(n, block[1]);
    context_.pool.for_each(batch * down * across, [&](int64_t tile, int worker) {
      const int64_t matrix = tile / across / down;
      const int64_t row = tile / across % down * block[0];
      const int64_t column = tile % across * block[1];
      const int64_t rows = std::min(block[0], m - row);
      const int64_t columns = std::min(block[1], n - column);
      const int64_t offset = (matrix * m + row) * n + column;
      float* result = narrows ? context_.worker_scratch[worker].get<float>(rows * columns)
                              : call.output.as<float>() + offset;
      onednn::gemm(rows, columns, k, a.from(matrix, row, 0), b.from(matrix, 0, column), result,
                   narrows ? columns : n);
      for (int64_t i = 0; narrows && i < rows; ++i) {
        store_floats(loops_, result + i * columns, call.output, offset + i * n, columns);
      }
    });
  }
};

}  // namespace

std::unique_ptr<kernel::MatmulKernels> make_matmul(const SharedContext& context) {
  return std::make_unique<Matmul>(context);
}

}  // namespace coppice::cpu
