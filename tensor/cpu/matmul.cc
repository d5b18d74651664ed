// Gives each matrix product to the sparse kernels, to our own GEMM, or to oneDNN's.

#include <optional>

#include "tensor/cpu/gemm/gemm.h"
#include "tensor/cpu/kernels/families.h"
#include "tensor/cpu/kernels/floats.h"
#include "tensor/cpu/onednn/onednn.h"
#include "tensor/cpu/sparse/convolution.h"

namespace coppice::cpu {
namespace {

bool is_transposed(const View& view) {
  return view.strides[1] != view.shape[2] || view.strides[2] != 1;
}

// A product with weights [out, in] is a 1 x 1 convolution of one row of pixels.
ConvLayer as_convolution(int64_t rows, int64_t in, int64_t out, const View& input,
                         const View& weight, const View& output) {
  const auto images = [](const View& view, int64_t count, int64_t width, int64_t channels) {
    return Images{view.data, view.dtype == DType::kBFloat16, count, 1, width, channels};
  };
  return {{}, images(input, 1, rows, in), images(weight, out, 1, in), images(output, 1, rows, out)};
}

// The pass of a linear layer that has this product's layout, if there is one.
std::optional<ConvCall> as_linear_layer(const kernel::Matmul& call) {
  const auto& [a, b, output, b_mask, output_mask] = call;
  const int64_t m = output.shape[1];
  const int64_t n = output.shape[2];
  const int64_t k = a.shape[2];
  if (output.shape[0] != 1) return std::nullopt;
  if (is_transposed(a)) {
    if (is_transposed(b) || output.dtype != DType::kFloat32) return std::nullopt;
    return ConvCall{Pass::kBackwardWeight, as_convolution(k, n, m, b, output, a), output_mask};
  }
  if (is_transposed(b))
    return ConvCall{Pass::kForward, as_convolution(m, k, n, a, b, output), b_mask};
  return ConvCall{Pass::kBackwardInput, as_convolution(m, n, k, output, b, a), b_mask};
}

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
    return {data_ + matrix * batch_stride_ + row * strides[1] + column * strides[2],
            is_transposed(view_), is_transposed(view_) ? view_.shape[1] : view_.shape[2]};
  }

 private:
  int64_t matrix_size() const { return view_.shape[1] * view_.shape[2]; }
  int64_t distinct_matrices() const { return view_.strides[0] == 0 ? 1 : view_.shape[0]; }

  const View& view_;
  const float* data_;
  int64_t batch_stride_;
};

Matrix matrix_of(const View& view, int64_t matrix) {
  return {view.as<std::byte>() + matrix * view.strides[0] * size_of(view.dtype),
          view.dtype == DType::kBFloat16, view.shape[is_transposed(view) ? 1 : 2],
          is_transposed(view)};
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
    if (const auto linear = as_linear_layer(call); linear && sparse_.suits(*linear)) {
      return sparse_.run(*linear);
    }
    if (Gemm::suits(loops_)) {
      return run_on_gemm(call, {batch, m, n, k, GemmTiling::for_panels(context_)});
    }
    run_on_onednn(call, {batch, m, n, k, GemmTiling::kForOnednn});
  }

 private:
  void run_on_gemm(const kernel::Matmul& call, const GemmTiling& tiling) {
    const int64_t m = call.output.shape[1];
    const int64_t n = call.output.shape[2];
    const DType dtype = call.output.dtype;
    run_gemms(context_, tiling, [&](int64_t matrix) {
      return Gemm{.a = matrix_of(call.a, matrix),
                  .b = matrix_of(call.b, matrix),
                  .c = {call.output.as<std::byte>() + matrix * m * n * size_of(dtype),
                        dtype == DType::kBFloat16, n},
                  .depth = {0, call.a.shape[2]}};
    });
  }

  void run_on_onednn(const kernel::Matmul& call, const GemmTiling& tiling) {
    const int64_t m = call.output.shape[1];
    const int64_t n = call.output.shape[2];
    Operand a(call.a);
    Operand b(call.b);
    float* widened = context_.operand_scratch.get<float>(a.floats_to_widen() + b.floats_to_widen());
    a.widen_into(context_, widened);
    b.widen_into(context_, widened + a.floats_to_widen());

    const bool narrows = call.output.dtype == DType::kBFloat16;
    const int64_t floats = narrows ? tiling.tile(0).rows.size() * tiling.tile(0).columns.size() : 0;
    context_.for_each_with_scratch(tiling.tiles(), floats, [&](int64_t index, float* scratch) {
      const auto [matrix, rows, columns] = tiling.tile(index);
      const int64_t offset = (matrix * m + rows.begin) * n + columns.begin;
      float* result = narrows ? scratch : call.output.as<float>() + offset;
      onednn::gemm(rows.size(), columns.size(), call.a.shape[2], a.from(matrix, rows.begin, 0),
                   b.from(matrix, 0, columns.begin), result, narrows ? columns.size() : n);
      for (int64_t i = 0; narrows && i < rows.size(); ++i) {
        store_floats(loops_, result + i * columns.size(), call.output, offset + i * n,
                     columns.size());
      }
    });
  }

  SparseConvolution sparse_{context_};
};

}  // namespace

std::unique_ptr<kernel::MatmulKernels> make_matmul(const SharedContext& context) {
  return std::make_unique<Matmul>(context);
}

}  // namespace coppice::cpu
