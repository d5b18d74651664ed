#include "tensor/cpu/families.h"
#include "tensor/cpu/float_run.h"
#include "tensor/cpu/onednn.h"
#include "tensor/cpu/products.h"
#include "tensor/cpu/sparse_passes.h"
#include "tensor/cpu/sparse_planner.h"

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
    if (batch == 1 && run_sparse(call, m, n, k)) return;
    if (Product::suits(loops_))
      return run_on_panels(call, {batch, m, n, k, ProductTiling::for_panels(context_)});
    run_on_onednn(call, {batch, m, n, k, ProductTiling::kForOnednn});
  }

 private:
  void run_on_panels(const kernel::Matmul& call, const ProductTiling& tiling) {
    const int64_t m = call.output.shape[1];
    const int64_t n = call.output.shape[2];
    const auto product = [&](int64_t matrix) {
      const DType dtype = call.output.dtype;
      return Product{matrix_of(call.a, matrix),
                     matrix_of(call.b, matrix),
                     {call.output.as<std::byte>() + matrix * m * n * size_of(dtype),
                      dtype == DType::kBFloat16, n}};
    };
    const int64_t floats =
        product(0).scratch_floats(tiling.tile(0).rows.size(), tiling.tile(0).columns.size());
    context_.for_each_with_scratch(tiling.tiles(), floats, [&](int64_t index, float* scratch) {
      const auto [matrix, rows, columns] = tiling.tile(index);
      product(matrix).compute(loops_, rows, columns, {0, call.a.shape[2]}, scratch);
    });
  }

  void run_on_onednn(const kernel::Matmul& call, const ProductTiling& tiling) {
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

  // Does the product and returns true, if it is a pass of a linear layer that is sparse enough.
  bool run_sparse(const kernel::Matmul& call, int64_t m, int64_t n, int64_t k) {
    if (is_transposed(call.a)) {
      if (is_transposed(call.b) || call.output.dtype != DType::kFloat32) return false;
      const ConvLayer layer = as_convolution(k, n, m, call.b, call.output, call.a);
      const SparsePlan* plan = planner_.plan(layer, Direction::kBackward, call.output_mask);
      if (plan != nullptr) SparsePass::correlating(layer).run(context_, *plan);
      return plan != nullptr;
    }
    const bool is_forward = is_transposed(call.b);
    const ConvLayer layer = is_forward ? as_convolution(m, k, n, call.a, call.b, call.output)
                                       : as_convolution(m, n, k, call.output, call.b, call.a);
    const SparsePlan* plan =
        planner_.plan(layer, is_forward ? Direction::kForward : Direction::kBackward, call.b_mask);
    if (plan != nullptr) SparsePass::applying(layer, plan->layout().direction).run(context_, *plan);
    return plan != nullptr;
  }

  SparsePlanner planner_{context_};
};

}  // namespace

std::unique_ptr<kernel::MatmulKernels> make_matmul(const SharedContext& context) {
  return std::make_unique<Matmul>(context);
}

}  // namespace coppice::cpu
