#include <cublas_v2.h>

#include <cmath>

#include "tests/cuda_stand_in/self_test/fixture.h"

namespace coppice::stand_in {
namespace {

class Cublas : public StandInTest {
 protected:
  void SetUp() override {
    StandInTest::SetUp();
    EXPECT_OK(cublasCreate(&handle_));
    EXPECT_OK(cublasSetStream(handle_, stream_));
  }

  void TearDown() override {
    EXPECT_OK(cublasDestroy(handle_));
    StandInTest::TearDown();
  }

  // c = the dot product of a and b, of length k.
  cublasStatus_t Dot(const void* a, const void* b, void* c, int k = 1, cudaDataType in = CUDA_R_32F,
                     cudaDataType out = CUDA_R_32F,
                     cublasComputeType_t compute = CUBLAS_COMPUTE_32F) {
    return cublasGemmEx(handle_, CUBLAS_OP_N, CUBLAS_OP_N, 1, 1, k, &one_, a, in, 1, b, in, k,
                        &zero_, c, out, 1, compute, CUBLAS_GEMM_DEFAULT);
  }

  const float one_ = 1, zero_ = 0;
  cublasHandle_t handle_ = nullptr;
};

TEST_F(Cublas, MatricesAreColumnMajorWithLeadingDimensions) {
  // A = [1 2 3; 4 5 6] with a gap after each column, B = [1 0 2 1; 0 1 1 1; 1 1 0 1].
  const float* a = Upload({1, 4, NAN, 2, 5, NAN, 3, 6});
  const float* b_transposed = Upload({1, 0, 2, 1, 0, 1, 1, 1, 1, 1, 0, 1});
  float* c = Allocate(8);
  const auto multiply = [&](int lda, int ldb, int ldc) {
    return cublasGemmEx(handle_, CUBLAS_OP_N, CUBLAS_OP_T, 2, 4, 3, &one_, a, CUDA_R_32F, lda,
                        b_transposed, CUDA_R_32F, ldb, &zero_, c, CUDA_R_32F, ldc,
                        CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT);
  };
  EXPECT_OK(multiply(3, 4, 2));
  EXPECT_EQ(Download(c, 8), (Floats{4, 10, 5, 11, 4, 13, 6, 15}));
  EXPECT_REFUSED(multiply(1, 4, 2), CUBLAS_STATUS_INVALID_VALUE, "leading dimension of A");
  EXPECT_REFUSED(multiply(3, 3, 2), CUBLAS_STATUS_INVALID_VALUE, "leading dimension of B");
  EXPECT_REFUSED(multiply(3, 4, 3), CUBLAS_STATUS_INVALID_VALUE, "C is out of range");
}

TEST_F(Cublas, ABatchOfDoublesIsScaledAndAdded) {
  const double alpha = 2, beta = 10;
  double *a = Upload<double>({1, 2, 3, 4}), *b = Upload<double>({5, 6}),
         *c = Upload<double>({1, 2});
  EXPECT_OK(cublasGemmStridedBatchedEx(handle_, CUBLAS_OP_T, CUBLAS_OP_N, 1, 1, 2, &alpha, a,
                                       CUDA_R_64F, 2, 2, b, CUDA_R_64F, 2, 0, &beta, c, CUDA_R_64F,
                                       1, 1, 2, CUBLAS_COMPUTE_64F, CUBLAS_GEMM_DEFAULT));
  EXPECT_EQ(Download(c, 2), (std::vector<double>{2 * 17 + 10, 2 * 39 + 20}));
}

TEST_F(Cublas, AWideAndDeepProductUsesEveryElement) {
  const int m = 16 + 4 + 1, k = 300;
  Floats a, expected;
  for (int i = 0; i < m * k; ++i) a.push_back(i);
  for (int i = 0; i < m; ++i) expected.push_back(k * i + m * (k * (k - 1) >> 1));
  float* c = Allocate(m);
  EXPECT_OK(cublasGemmEx(handle_, CUBLAS_OP_N, CUBLAS_OP_N, m, 1, k, &one_, Upload(a), CUDA_R_32F,
                         m, Upload(Floats(k, 1)), CUDA_R_32F, k, &zero_, c, CUDA_R_32F, m,
                         CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT));
  EXPECT_EQ(Download(c, m), expected);
}

TEST_F(Cublas, Tf32RoundsInputsOnlyWhenAllowed) {
  float *a = Upload({1 + 0x1p-12F}), *b = Upload({1}), *c = Allocate(1);
  EXPECT_OK(Dot(a, b, c));
  EXPECT_EQ(Download(c), Floats{1 + 0x1p-12F});
  EXPECT_OK(Dot(a, b, c, 1, CUDA_R_32F, CUDA_R_32F, CUBLAS_COMPUTE_32F_FAST_TF32));
  EXPECT_EQ(Download(c), Floats{1});
  EXPECT_OK(cublasSetMathMode(handle_, CUBLAS_TF32_TENSOR_OP_MATH));
  EXPECT_OK(Dot(b, a, c));
  EXPECT_EQ(Download(c), Floats{1});
}

TEST_F(Cublas, PartialSumsAreRoundedToBFloat16UnlessForbidden) {
  const uint16_t one = 0x3F80, is_256 = 0x4380, is_258 = 0x4381;
  uint16_t *a = Upload<uint16_t>({is_256, one, one, 0}),
           *b = Upload<uint16_t>({one, one, one, one});
  uint16_t* c = Allocate<uint16_t>(1);
  EXPECT_OK(Dot(a, b, c, 4, CUDA_R_16BF, CUDA_R_16BF));
  EXPECT_EQ(Download(c)[0], is_256);
  EXPECT_OK(cublasSetMathMode(handle_, CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION));
  EXPECT_OK(Dot(a, b, c, 4, CUDA_R_16BF, CUDA_R_16BF));
  EXPECT_EQ(Download(c)[0], is_258);
}

TEST_F(Cublas, MisuseIsRefused) {
  float *a = Allocate(1), *c = Allocate(1);
  EXPECT_REFUSED(Dot(a, a, c, 1, CUDA_R_32F, CUDA_R_16BF), CUBLAS_STATUS_NOT_SUPPORTED, "types");
  EXPECT_REFUSED(Dot(a, &one_, c), CUBLAS_STATUS_INVALID_VALUE, "host pointer");
  EXPECT_REFUSED(cudaStreamDestroy(stream_), cudaErrorIllegalState, "live cuBLAS handle");
}

TEST_F(Cublas, SettingTheStreamDropsTheWorkspace) {
  float *a = Upload({3}), *c = Allocate(1), *workspace = Upload(Floats(128));
  EXPECT_REFUSED(cublasSetWorkspace(handle_, workspace + 4, 256), CUBLAS_STATUS_INVALID_VALUE,
                 "aligned");
  EXPECT_OK(cublasSetWorkspace(handle_, workspace, 512));
  EXPECT_OK(Dot(a, a, c));
  EXPECT_TRUE(std::isnan(Download(workspace)[0]));
  BeginCapture();
  EXPECT_OK(Dot(a, a, c));
  EXPECT_OK(cublasSetStream(handle_, stream_));
  EXPECT_REFUSED(Dot(a, a, c), CUBLAS_STATUS_INVALID_VALUE, "no workspace");
  EndSpoiledCapture();
}

}  // namespace
}  // namespace coppice::stand_in
