#include <cudnn.h>

#include <array>
#include <cmath>

#include "tests/cuda_stand_in/self_test/fixture.h"

namespace coppice::stand_in {
namespace {

using Sizes = std::array<int, 4>;

constexpr size_t kWorkspaceBytes = 4096;

class Cudnn : public StandInTest {
 protected:
  void SetUp() override {
    StandInTest::SetUp();
    EXPECT_OK(cudnnCreate(&handle_));
    EXPECT_OK(cudnnSetStream(handle_, stream_));
    EXPECT_OK(cudnnCreateTensorDescriptor(&x_));
    EXPECT_OK(cudnnCreateTensorDescriptor(&y_));
    EXPECT_OK(cudnnCreateFilterDescriptor(&w_));
    EXPECT_OK(cudnnCreateConvolutionDescriptor(&geometry_));
    workspace_ = Upload(Floats(kWorkspaceBytes / sizeof(float)));
    SetGeometry(0, 1, 1);
  }

  void TearDown() override {
    EXPECT_OK(cudnnDestroyConvolutionDescriptor(geometry_));
    EXPECT_OK(cudnnDestroyFilterDescriptor(w_));
    EXPECT_OK(cudnnDestroyTensorDescriptor(y_));
    EXPECT_OK(cudnnDestroyTensorDescriptor(x_));
    EXPECT_OK(cudnnDestroy(handle_));
    StandInTest::TearDown();
  }

  void SetShapes(Sizes x, Sizes w, Sizes y, cudnnTensorFormat_t format = CUDNN_TENSOR_NHWC,
                 cudnnDataType_t type = CUDNN_DATA_FLOAT) {
    EXPECT_OK(cudnnSetTensor4dDescriptor(x_, format, type, x[0], x[1], x[2], x[3]));
    EXPECT_OK(cudnnSetFilter4dDescriptor(w_, type, format, w[0], w[1], w[2], w[3]));
    EXPECT_OK(cudnnSetTensor4dDescriptor(y_, format, type, y[0], y[1], y[2], y[3]));
  }

  // Along the width only.
  void SetGeometry(int padding, int stride, int dilation,
                   cudnnConvolutionMode_t mode = CUDNN_CROSS_CORRELATION) {
    EXPECT_OK(cudnnSetConvolution2dDescriptor(geometry_, 0, padding, 1, stride, 1, dilation, mode,
                                              CUDNN_DATA_FLOAT));
  }

  cudnnStatus_t Run(
      const void* x, const void* w, void* y, size_t bytes = kWorkspaceBytes,
      cudnnConvolutionFwdAlgo_t algorithm = CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM) {
    return cudnnConvolutionForward(handle_, &one_, x_, x, w_, w, geometry_, algorithm, workspace_,
                                   bytes, &zero_, y_, y);
  }

  Floats Forward(const Floats& x, const Floats& w, size_t count) {
    float* y = Allocate(count);
    EXPECT_OK(Run(Upload(x), Upload(w), y));
    return Download(y, count);
  }

  Floats BackwardData(const Floats& w, const Floats& dy, size_t count,
                      cudnnConvolutionBwdDataAlgo_t algorithm = CUDNN_CONVOLUTION_BWD_DATA_ALGO_1) {
    float* dx = Allocate(count);
    EXPECT_OK(cudnnConvolutionBackwardData(handle_, &one_, w_, Upload(w), y_, Upload(dy), geometry_,
                                           algorithm, workspace_, kWorkspaceBytes, &zero_, x_, dx));
    return Download(dx, count);
  }

  Floats BackwardFilter(const Floats& x, const Floats& dy, const Floats& old) {
    float* dw = Upload(old);
    EXPECT_OK(cudnnConvolutionBackwardFilter(handle_, &one_, x_, Upload(x), y_, Upload(dy),
                                             geometry_, CUDNN_CONVOLUTION_BWD_FILTER_ALGO_1,
                                             workspace_, kWorkspaceBytes, &one_, w_, dw));
    return Download(dw, old.size());
  }

  const float one_ = 1, zero_ = 0;
  cudnnHandle_t handle_ = nullptr;
  cudnnTensorDescriptor_t x_ = nullptr, y_ = nullptr;
  cudnnFilterDescriptor_t w_ = nullptr;
  cudnnConvolutionDescriptor_t geometry_ = nullptr;
  float* workspace_ = nullptr;
};

TEST_F(Cudnn, AllThreePassesMatchHandValues) {
  SetShapes({1, 1, 2, 3}, {1, 1, 2, 2}, {1, 1, 1, 2});
  const Floats x = {1, 2, 3, 4, 5, 6}, w = {1, 2, 3, 4}, dy = {1, 10};
  EXPECT_EQ(Forward(x, w, 2), (Floats{37, 47}));
  EXPECT_EQ(BackwardData(w, dy, 6), (Floats{1, 12, 20, 3, 34, 40}));
  EXPECT_EQ(BackwardFilter(x, dy, {100, 0, 0, 0}), (Floats{121, 32, 54, 65}));
  EXPECT_TRUE(std::isnan(Download(workspace_)[0]));
  SetGeometry(0, 1, 1, CUDNN_CONVOLUTION);
  EXPECT_EQ(Forward(x, w, 2), (Floats{23, 33}));
}

TEST_F(Cudnn, PaddingStrideAndDilationApply) {
  SetShapes({1, 1, 1, 5}, {1, 1, 1, 2}, {1, 1, 1, 3});
  SetGeometry(1, 2, 2);
  EXPECT_EQ(Forward({1, 2, 3, 4, 5}, {10, 1}, 3), (Floats{2, 24, 40}));
}

TEST_F(Cudnn, LayoutAndGroupsDecideWhichElementsMeet) {
  SetShapes({1, 2, 1, 2}, {1, 2, 1, 1}, {1, 1, 1, 2});
  EXPECT_EQ(Forward({1, 2, 3, 4}, {10, 1}, 2), (Floats{12, 34}));
  SetShapes({1, 2, 1, 2}, {1, 2, 1, 1}, {1, 1, 1, 2}, CUDNN_TENSOR_NCHW);
  EXPECT_EQ(Forward({1, 2, 3, 4}, {10, 1}, 2), (Floats{13, 24}));
  SetShapes({2, 2, 1, 1}, {4, 1, 1, 1}, {2, 4, 1, 1});
  EXPECT_OK(cudnnSetConvolutionGroupCount(geometry_, 2));
  const Floats x = {1, 10, 2, 20}, w = {1, 2, 3, 4}, dy = {1, 1, 1, 1, 0, 1, 0, 2};
  EXPECT_EQ(Forward(x, w, 8), (Floats{1, 2, 30, 40, 2, 4, 60, 80}));
  EXPECT_EQ(BackwardData(w, dy, 4), (Floats{3, 7, 2, 8}));
  EXPECT_EQ(BackwardFilter(x, dy, Floats(4)), (Floats{1, 3, 10, 50}));
}

TEST_F(Cudnn, FloatsAreRoundedToTf32UnlessMathIsFma) {
  SetShapes({1, 1, 1, 1}, {1, 1, 1, 1}, {1, 1, 1, 1});
  EXPECT_EQ(Forward({1 + 0x1p-12F}, {1}, 1), Floats{1});
  EXPECT_OK(cudnnSetConvolutionMathType(geometry_, CUDNN_FMA_MATH));
  EXPECT_EQ(Forward({1 + 0x1p-12F}, {1}, 1), Floats{1 + 0x1p-12F});
}

TEST_F(Cudnn, BFloat16SumsInFloatAndNeedsAmpere) {
  SetShapes({1, 3, 1, 1}, {1, 3, 1, 1}, {1, 1, 1, 1}, CUDNN_TENSOR_NHWC, CUDNN_DATA_BFLOAT16);
  const uint16_t one = 0x3F80, is_256 = 0x4380, is_258 = 0x4381;
  uint16_t *x = Upload<uint16_t>({is_256, one, one}), *w = Upload<uint16_t>({one, one, one});
  uint16_t* y = Allocate<uint16_t>(1);
  EXPECT_OK(Run(x, w, y));
  EXPECT_EQ(Download(y)[0], is_258);
  const ScopedMachine turing({.compute_capability = 75});
  EXPECT_EQ(Run(x, w, y), CUDNN_STATUS_NOT_SUPPORTED_ARCH_MISMATCH);
}

TEST_F(Cudnn, TheFirstSuggestionDoesNotRepeatItsBits) {
  SetShapes({32, 1, 1, 1}, {1, 1, 1, 1}, {32, 1, 1, 1});
  cudnnConvolutionBwdDataAlgoPerf_t found[8];
  int count = 0;
  EXPECT_OK(cudnnGetConvolutionBackwardDataAlgorithm_v7(handle_, w_, y_, geometry_, x_, 8, &count,
                                                        found));
  ASSERT_EQ(count, CUDNN_CONVOLUTION_BWD_DATA_ALGO_COUNT);
  EXPECT_EQ(found[0].determinism, CUDNN_NON_DETERMINISTIC);
  EXPECT_GT(found[1].memory, size_t{1} << 32);
  EXPECT_NE(found[count - 1].status, CUDNN_STATUS_SUCCESS);
  const Floats dy(32, 1);
  EXPECT_NE(BackwardData({1}, dy, 32, found[0].algo), BackwardData({1}, dy, 32, found[0].algo));
  EXPECT_EQ(BackwardData({1}, dy, 32, found[2].algo), dy);
}

TEST_F(Cudnn, ATimedSearchClobbersTheOutputAndCannotBeCaptured) {
  SetShapes({1, 1, 1, 1}, {1, 1, 1, 1}, {1, 1, 1, 1});
  float *x = Upload({1}), *y = Upload({1});
  cudnnConvolutionFwdAlgoPerf_t best;
  int count = 0;
  const auto search = [&] {
    return cudnnFindConvolutionForwardAlgorithmEx(handle_, x_, x, w_, x, geometry_, y_, y, 1,
                                                  &count, &best, nullptr, 0);
  };
  EXPECT_OK(search());
  EXPECT_EQ(best.algo, CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_GEMM);
  EXPECT_TRUE(std::isnan(Download(y)[0]));
  BeginCapture();
  EXPECT_REFUSED(search(), CUDNN_STATUS_BAD_PARAM, "during capture");
  EndSpoiledCapture();
}

TEST_F(Cudnn, MisuseIsRefused) {
  SetShapes({1, 1, 1, 1}, {1, 1, 1, 1}, {1, 1, 1, 1});
  float *x = Allocate(2), *y = Allocate(2);
  EXPECT_REFUSED(Run(x, x, y, 16), CUDNN_STATUS_BAD_PARAM_SIZE_INSUFFICIENT, "workspace");
  EXPECT_REFUSED(Run(x, x, y, 0, CUDNN_CONVOLUTION_FWD_ALGO_DIRECT),
                 CUDNN_STATUS_NOT_SUPPORTED_SHAPE, "not supported");
  EXPECT_REFUSED(Run(x, &one_, y), CUDNN_STATUS_BAD_PARAM, "host pointer");
  EXPECT_REFUSED(cudaStreamDestroy(stream_), cudaErrorIllegalState, "live cuDNN handle");
  EXPECT_OK(cudnnSetFilter4dDescriptor(w_, CUDNN_DATA_BFLOAT16, CUDNN_TENSOR_NHWC, 1, 1, 1, 1));
  EXPECT_REFUSED(Run(x, x, y), CUDNN_STATUS_BAD_PARAM, "one data type");
  SetShapes({1, 1, 1, 1}, {1, 1, 1, 1}, {1, 1, 1, 1}, CUDNN_TENSOR_NHWC, CUDNN_DATA_DOUBLE);
  EXPECT_REFUSED(Run(x, x, y), CUDNN_STATUS_NOT_SUPPORTED, "cannot be computed");
  SetShapes({1, 1, 1, 1}, {1, 1, 1, 1}, {1, 1, 1, 2});
  EXPECT_REFUSED(Run(x, x, y), CUDNN_STATUS_BAD_PARAM, "the output is [1, 1, 1, 2]");
}

}  // namespace
}  // namespace coppice::stand_in
