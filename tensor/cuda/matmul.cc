#include <cublas_v2.h>

#include "base/text.h"
#include "tensor/backend/matmul.h"
#include "tensor/cuda/device_context.h"
#include "tensor/cuda/families.h"
#include "tensor/cuda/status.h"
#include "tensor/cuda/stream_context.h"

namespace coppice::cuda {
namespace {

void check_cublas(cublasStatus_t status, const char* what) {
  if (status != CUBLAS_STATUS_SUCCESS) fail_fmt("{}: {}", what, cublasGetStatusString(status));
}

cudaDataType cublas_type(DType dtype) {
  if (dtype == DType::kBFloat16) return CUDA_R_16BF;
  return dtype == DType::kFloat32 ? CUDA_R_32F : CUDA_R_64F;
}

// cuBLAS is column-major, so what it sees in a row-major matrix is the transpose. That suits the
// product transpose(output) = transpose(b) x transpose(a), in which this is one factor.
struct Factor {
  explicit Factor(const View& view) {
    const bool is_row_major = view.strides[1] == view.shape[2] && view.strides[2] == 1;
    operation = is_row_major ? CUBLAS_OP_N : CUBLAS_OP_T;
    leading = to_int(view.shape[is_row_major ? 2 : 1], "matmul");
  }

  cublasOperation_t operation;
  int leading;
};

class Matmul final : public kernel::MatmulKernels {
 public:
  Matmul(StreamContext& context, OpenLibrary when) : context_(context), device_(context.device()) {
    if (when == OpenLibrary::kNow) open();
  }
  ~Matmul() override {
    if (handle_ && !device_.waiter().drain()) {
      handle_.abandon();
      workspace_.abandon();
    }
  }

  void run(const kernel::Matmul& call) override {
    const auto& [a, b, output, b_mask, output_mask] = call;
    device_.require_support("matmul", a.dtype);
    if (output.count() == 0) return;
    if (a.shape[2] == 0) {
      return context_.zero("matmul", output.data, output.count() * size_of(output.dtype));
    }
    if (!handle_) open();
    const cublasStatus_t status =
        a.dtype == DType::kFloat64 ? multiply<double>(call) : multiply<float>(call);
    if (status != CUBLAS_STATUS_SUCCESS) {
      fail_fmt("matmul: cuBLAS failed on {} {} x {}: {}", a.dtype, a.shape, b.shape,
               cublasGetStatusString(status));
    }
    context_.count_launch();
  }

 private:
  template <class Accumulator>
  cublasStatus_t multiply(const kernel::Matmul& call) const {
    const auto& [a, b, output, b_mask, output_mask] = call;
    const int batch = to_int(output.shape[0], "matmul");
    const int m = to_int(output.shape[1], "matmul");
    const int n = to_int(output.shape[2], "matmul");
    const int k = to_int(a.shape[2], "matmul");
    const Factor first(b);
    const Factor second(a);
    const Accumulator one = 1;
    const Accumulator zero = 0;
    const cudaDataType type = cublas_type(a.dtype);
    if (batch == 1) {
      return cublasGemmEx(handle_.get(), first.operation, second.operation, n, m, k, &one, b.data,
                          type, first.leading, a.data, type, second.leading, &zero, output.data,
                          cublas_type(output.dtype), n, compute_type(a.dtype), CUBLAS_GEMM_DEFAULT);
    }
    return cublasGemmStridedBatchedEx(handle_.get(), first.operation, second.operation, n, m, k,
                                      &one, b.data, type, first.leading, b.strides[0], a.data, type,
                                      second.leading, a.strides[0], &zero, output.data,
                                      cublas_type(output.dtype), n, int64_t{m} * n, batch,
                                      compute_type(a.dtype), CUBLAS_GEMM_DEFAULT);
  }

  cublasComputeType_t compute_type(DType dtype) const {
    if (dtype == DType::kFloat64) return CUBLAS_COMPUTE_64F;
    const bool use_tf32 = dtype == DType::kFloat32 && device_.options().allow_tf32;
    return use_tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F;
  }

  void open() {
    device_.forbid_in_capture("opens cuBLAS, as its first eager run would have done");
    // With a workspace of its own, cuBLAS repeats its bits, and allocates nothing in a graph.
    const int64_t bytes = int64_t{device_.card().compute_capability >= 90 ? 32 : 4} << 20;
    void* memory = nullptr;
    check(cudaMalloc(&memory, bytes), "cuBLAS's workspace");
    workspace_ = {memory, device_.ledger().enter(Resource::kReservedBytes, bytes)};

    cublasHandle_t native = nullptr;
    check_cublas(cublasCreate(&native), "cublasCreate");
    Cublas handle(native, device_.ledger().enter(Resource::kHandles));
    // In this order, because setting the stream drops the workspace.
    check_cublas(cublasSetStream(native, context_.stream()), "cublasSetStream");
    check_cublas(cublasSetWorkspace(native, memory, bytes), "cublasSetWorkspace");
    // Otherwise the partial sums of a split product may be rounded to bf16.
    check_cublas(cublasSetMathMode(native, CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION),
                 "cublasSetMathMode");
    handle_ = std::move(handle);
  }

  using Cublas = Handle<cublasHandle_t, cublasDestroy>;

  StreamContext& context_;
  DeviceContext& device_;
  Handle<void*, cudaFree> workspace_;
  Cublas handle_;
};

}  // namespace

std::unique_ptr<kernel::MatmulKernels> make_matmul(StreamContext& context, OpenLibrary when) {
  return std::make_unique<Matmul>(context, when);
}

}  // namespace coppice::cuda
