#include <cublas_v2.h>

#include <algorithm>
#include <vector>

#include "tests/cuda_stand_in/numerics.h"
#include "tests/cuda_stand_in/stream.h"

namespace coppice::stand_in {
namespace {

struct BlasHandle : Object {
  static constexpr const char* kKind = "cuBLAS handle";
  cudaStream_t stream = nullptr;
  void* workspace = nullptr;
  size_t workspace_bytes = 0;
  int math_mode = CUBLAS_DEFAULT_MATH;
};

cublasStatus_t BlasCall(const char* call, const std::function<void()>& body) {
  return static_cast<cublasStatus_t>(Enter(call, CUBLAS_STATUS_INVALID_VALUE, body));
}

// A batch of column-major matrices. `rows` and `columns` are those after the transposition.
struct Operand {
  const char* name;
  const void* data;
  cudaDataType type;
  cublasOperation_t operation;
  int64_t rows, columns, leading, stride;

  bool transposed() const { return operation != CUBLAS_OP_N; }
  int64_t stored_rows() const { return transposed() ? columns : rows; }
  int64_t Index(int64_t batch, int64_t row, int64_t column) const {
    return batch * stride + (transposed() ? column + row * leading : row + column * leading);
  }
  Real real() const {
    return type == CUDA_R_16BF  ? Real::kBFloat16
           : type == CUDA_R_32F ? Real::kFloat
                                : Real::kDouble;
  }
};

struct Gemm {
  Operand a, b, c;
  int64_t batches;
  Blend blend;
  int input_mantissa_bits = 0;  // If not 0, inputs are rounded to this many.
  bool rounds_partial_sums = false;
};

// Column after column, with no gaps.
template <typename T>
std::vector<T> Gather(const Operand& operand, int64_t batch, int mantissa_bits) {
  std::vector<T> values(operand.rows * operand.columns);
  for (int64_t column = 0; column < operand.columns; ++column) {
    for (int64_t row = 0; row < operand.rows; ++row) {
      const T value = Load(operand.real(), operand.data, operand.Index(batch, row, column));
      values[column * operand.rows + row] =
          mantissa_bits == 0 ? value : KeepMantissaBits(value, mantissa_bits);
    }
  }
  return values;
}

template <typename T>
void Compute(const Gemm& gemm) {
  const int64_t m = gemm.c.rows, n = gemm.c.columns, k = gemm.a.columns;
  for (int64_t batch = 0; batch < gemm.batches; ++batch) {
    const std::vector<T> a = Gather<T>(gemm.a, batch, gemm.input_mantissa_bits);
    const std::vector<T> b = Gather<T>(gemm.b, batch, gemm.input_mantissa_bits);
    std::vector<T> c(m * n);
    // Split-K in two. Read row by row, the three arrays are the transposes, so b comes first.
    const int64_t half = gemm.rounds_partial_sums ? k / 2 : 0;
    Accumulate(Product<T>{n, m, half, b.data(), k, 1, a.data(), m, c.data(), m});
    if (half > 0) std::ranges::transform(c, c.begin(), RoundToBFloat16);
    Accumulate(
        Product<T>{n, m, k - half, b.data() + half, k, 1, a.data() + half * m, m, c.data(), m});
    for (int64_t column = 0; column < n; ++column) {
      for (int64_t row = 0; row < m; ++row) {
        gemm.blend.Write(gemm.c.real(), const_cast<void*>(gemm.c.data),
                         gemm.c.Index(batch, row, column), c[column * m + row]);
      }
    }
  }
}

// The rows of cublasGemmEx's table of types that hold only fp32, bf16 and fp64.
bool IsDocumented(cublasComputeType_t compute, cudaDataType inputs, cudaDataType output) {
  switch (compute) {
    case CUBLAS_COMPUTE_32F:
    case CUBLAS_COMPUTE_32F_PEDANTIC:
      return (inputs == CUDA_R_16BF && output == CUDA_R_16BF) ||
             ((inputs == CUDA_R_16BF || inputs == CUDA_R_32F) && output == CUDA_R_32F);
    case CUBLAS_COMPUTE_32F_FAST_16BF:
    case CUBLAS_COMPUTE_32F_FAST_TF32: return inputs == CUDA_R_32F && output == CUDA_R_32F;
    case CUBLAS_COMPUTE_64F:
    case CUBLAS_COMPUTE_64F_PEDANTIC: return inputs == CUDA_R_64F && output == CUDA_R_64F;
    default: return false;
  }
}

void ChoosePrecision(Gemm& gemm, cublasComputeType_t compute, int math_mode) {
  constexpr int kExactSums = CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION;
  gemm.rounds_partial_sums = gemm.c.type == CUDA_R_16BF && (math_mode & kExactSums) == 0;
  if (gemm.a.type != CUDA_R_32F || TheProcess().machine.compute_capability < 80) return;
  if (compute == CUBLAS_COMPUTE_32F_FAST_16BF) gemm.input_mantissa_bits = 7;
  if (compute == CUBLAS_COMPUTE_32F_FAST_TF32 ||
      (compute == CUBLAS_COMPUTE_32F && (math_mode & ~kExactSums) == CUBLAS_TF32_TENSOR_OP_MATH)) {
    gemm.input_mantissa_bits = 10;
  }
}

void CheckSizes(const Operand& operand) {
  if (operand.rows < 0 || operand.columns < 0 || operand.stride < 0) {
    Refuse(CUBLAS_STATUS_INVALID_VALUE, operand.name, " has a negative size or stride");
  }
  if (operand.operation > CUBLAS_OP_C) Refuse(CUBLAS_STATUS_INVALID_VALUE, "unknown operation");
  if (operand.leading < std::max<int64_t>(1, operand.stored_rows())) {
    Refuse(CUBLAS_STATUS_INVALID_VALUE, "the leading dimension of ", operand.name, " is ",
           operand.leading, ", but it is stored with ", operand.stored_rows(), " rows");
  }
}

void QueueGemm(cublasHandle_t blas, Gemm gemm, const void* alpha, const void* beta,
               cublasComputeType_t compute) {
  const BlasHandle& handle = Find<BlasHandle>(blas);
  RequireCurrentDevice(handle);
  Stream& stream = FindStream(handle.stream);
  RequireCurrentDevice(stream);
  for (const Operand& operand : {gemm.a, gemm.b, gemm.c}) CheckSizes(operand);
  if (gemm.batches < 0) Refuse(CUBLAS_STATUS_INVALID_VALUE, "the batch count is negative");
  if (gemm.a.type != gemm.b.type || !IsDocumented(compute, gemm.a.type, gemm.c.type)) {
    Refuse(CUBLAS_STATUS_NOT_SUPPORTED, "no such combination of types: A ", gemm.a.type, ", B ",
           gemm.b.type, ", C ", gemm.c.type, ", compute ", compute);
  }
  gemm.blend = Blend::From(alpha, beta, gemm.c.real());
  ChoosePrecision(gemm, compute, handle.math_mode);
  if (gemm.c.rows == 0 || gemm.c.columns == 0 || gemm.batches == 0) return;
  if (gemm.c.data == gemm.a.data || gemm.c.data == gemm.b.data ||
      (gemm.batches > 1 && gemm.c.stride < gemm.c.rows)) {
    Refuse(CUBLAS_STATUS_INVALID_VALUE, "C overlaps an input, or another matrix of its batch");
  }

  Work work;
  for (const Operand& operand : {gemm.a, gemm.b, gemm.c}) {
    if (operand.rows == 0 || operand.columns == 0) continue;
    const size_t size = SizeOf(operand.real());
    const int64_t last = operand.Index(gemm.batches - 1, operand.rows - 1, operand.columns - 1);
    work.blocks.push_back(
        RequireReachable(operand.name, operand.data, (last + 1) * size, handle.device, size));
  }
  if (handle.workspace != nullptr) {
    work.blocks.push_back(
        RequireReachable("the workspace", handle.workspace, handle.workspace_bytes, handle.device));
  } else if (stream.end.capture) {
    Invalidate(*stream.end.capture, cudaErrorStreamCaptureUnsupported,
               "with no workspace (cublasSetStream drops it), cuBLAS allocates during capture");
  }
  work.step = [gemm, workspace = handle.workspace, bytes = handle.workspace_bytes] {
    if (TheProcess().machine.skips_arithmetic) return true;
    Scribble(workspace, bytes);
    gemm.c.type == CUDA_R_64F ? Compute<double>(gemm) : Compute<float>(gemm);
    return true;
  };
  Submit(stream, std::move(work));
  ++TheProcess().counters.gemms;
}

}  // namespace

extern "C" {

cublasStatus_t cublasCreate(cublasHandle_t* handle) {
  return static_cast<cublasStatus_t>(Enter(__func__, CUBLAS_STATUS_NOT_INITIALIZED, [&] {
    RequireDevice();
    RequireNoCapture();
    Create<BlasHandle>(handle);
  }));
}

cublasStatus_t cublasDestroy(cublasHandle_t handle) {
  return BlasCall(__func__, [&] {
    RequireCurrentDevice(Find<BlasHandle>(handle));
    RequireNoCapture();
    Destroy<BlasHandle>(handle);
  });
}

cublasStatus_t cublasSetStream(cublasHandle_t blas, cudaStream_t stream) {
  return BlasCall(__func__, [&] {
    BlasHandle& handle = Find<BlasHandle>(blas);
    if (stream != nullptr) FindStream(stream);
    handle.stream = stream;
    handle.streams_in_use = {stream};
    handle.workspace = nullptr;
    handle.workspace_bytes = 0;
  });
}

cublasStatus_t cublasSetWorkspace(cublasHandle_t blas, void* workspace, size_t bytes) {
  return BlasCall(__func__, [&] {
    BlasHandle& handle = Find<BlasHandle>(blas);
    if (workspace != nullptr || bytes > 0) {
      RequireReachable("the workspace", workspace, bytes, handle.device, 256);
    }
    handle.workspace = workspace;
    handle.workspace_bytes = bytes;
  });
}

cublasStatus_t cublasSetMathMode(cublasHandle_t handle, cublasMath_t mode) {
  return BlasCall(__func__, [&] {
    const int base = mode & ~CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION;
    if (base != CUBLAS_DEFAULT_MATH && base != CUBLAS_PEDANTIC_MATH &&
        base != CUBLAS_TF32_TENSOR_OP_MATH) {
      Refuse(CUBLAS_STATUS_INVALID_VALUE, "math mode ", mode, " is deprecated or not modelled");
    }
    Find<BlasHandle>(handle).math_mode = mode;
  });
}

cublasStatus_t cublasGemmEx(cublasHandle_t handle, cublasOperation_t transa,
                            cublasOperation_t transb, int m, int n, int k, const void* alpha,
                            const void* a, cudaDataType a_type, int lda, const void* b,
                            cudaDataType b_type, int ldb, const void* beta, void* c,
                            cudaDataType c_type, int ldc, cublasComputeType_t compute,
                            cublasGemmAlgo_t algorithm) {
  return cublasGemmStridedBatchedEx(handle, transa, transb, m, n, k, alpha, a, a_type, lda, 0, b,
                                    b_type, ldb, 0, beta, c, c_type, ldc, 0, 1, compute, algorithm);
}

cublasStatus_t cublasGemmStridedBatchedEx(cublasHandle_t handle, cublasOperation_t transa,
                                          cublasOperation_t transb, int m, int n, int k,
                                          const void* alpha, const void* a, cudaDataType a_type,
                                          int lda, long long a_stride, const void* b,
                                          cudaDataType b_type, int ldb, long long b_stride,
                                          const void* beta, void* c, cudaDataType c_type, int ldc,
                                          long long c_stride, int batches,
                                          cublasComputeType_t compute, cublasGemmAlgo_t) {
  return BlasCall(batches == 1 ? "cublasGemmEx" : __func__, [&] {
    QueueGemm(handle,
              {{"A", a, a_type, transa, m, k, lda, a_stride},
               {"B", b, b_type, transb, k, n, ldb, b_stride},
               {"C", c, c_type, CUBLAS_OP_N, m, n, ldc, c_stride},
               batches},
              alpha, beta, compute);
  });
}

cublasStatus_t cublasGetProperty(libraryPropertyType type, int* value) {
  return BlasCall(__func__, [&] {
    Required(value) = type == MAJOR_VERSION   ? CUBLAS_VER_MAJOR
                      : type == MINOR_VERSION ? CUBLAS_VER_MINOR
                                              : CUBLAS_VER_PATCH;
  });
}

const char* cublasGetStatusString(cublasStatus_t status) {
  switch (status) {
    case CUBLAS_STATUS_SUCCESS: return "success";
    case CUBLAS_STATUS_NOT_INITIALIZED: return "the library was not initialized";
    case CUBLAS_STATUS_INVALID_VALUE: return "an invalid value was passed";
    case CUBLAS_STATUS_NOT_SUPPORTED: return "the functionality is not supported";
    default: return "unknown status";
  }
}

}  // extern "C"
}  // namespace coppice::stand_in
