#include <functional>
#include <thread>

#include "tests/cuda_stand_in/self_test/fixture.h"
#include "tests/cuda_stand_in/self_test/kernels.h"

namespace coppice::stand_in {
namespace {

using Captures = StandInTest;

TEST_F(Captures, CapturedWorkRunsOnlyOnReplayWithItsOldArguments) {
  float* data = Upload({0});
  const int64_t replays = ReadCounters().graph_launches;
  BeginCapture();
  EXPECT_OK(Add({stream_}, data, 1, data));
  Order(stream_, side_);
  EXPECT_OK(AddThroughStruct({side_}, data, 10, data));
  Order(side_, stream_);
  cudaGraphExec_t graph = EndCapture();
  EXPECT_EQ(Download(data), Floats{0});
  for (int i = 0; i < 3; ++i) EXPECT_OK(cudaGraphLaunch(graph, stream_));
  EXPECT_OK(cudaGraphExecDestroy(graph));
  EXPECT_EQ(Download(data), Floats{33});
  EXPECT_EQ(ReadCounters().graph_launches, replays + 3);
  EXPECT_REFUSED(cudaEventQuery(event_), cudaErrorCapturedEvent, "recorded in a capture");
  EXPECT_REFUSED(cudaStreamWaitEvent(side_, event_), cudaErrorCapturedEvent, "has ended");
}

TEST_F(Captures, AGraphKeepsOnlyTheDependenciesThatWereCaptured) {
  for (const bool ordered : {true, false}) {
    float *data = Upload({1}), *out = Allocate(1);
    BeginCapture();
    Order(stream_, side_);
    EXPECT_OK(Add({side_}, data, 1, data));
    if (ordered) Order(side_, stream_);
    EXPECT_OK(Add({stream_}, data, 0, out));
    Order(side_, stream_);
    cudaGraphExec_t graph = EndCapture();
    EXPECT_OK(cudaGraphLaunch(graph, stream_));
    EXPECT_EQ(Download(out), Floats{ordered ? 2.0F : 1.0F});
    EXPECT_OK(cudaGraphExecDestroy(graph));
  }
}

TEST_F(Captures, UnjoinedWorkIsRefused) {
  float* data = Allocate(1);
  cudaGraph_t graph = nullptr;
  BeginCapture();
  Order(stream_, side_);
  EXPECT_OK(Add({side_}, data, 1, data));
  EXPECT_REFUSED(cudaStreamEndCapture(stream_, &graph), cudaErrorStreamCaptureUnjoined, "joined");
}

TEST_F(Captures, AnIllegalCallSpoilsTheCapture) {
  float host = 0, *data = Allocate(1);
  void* memory = nullptr;
  const std::function<cudaError_t()> calls[] = {
      [&] { return cudaMalloc(&memory, 4); },
      [&] { return cudaHostAlloc(&memory, 4, 0); },
      [&] { return cudaFree(data); },
      [&] { return cudaStreamSynchronize(stream_); },
      [&] { return cudaStreamQuery(side_); },
      [&] { return cudaEventSynchronize(event_); },
      [&] { return cudaDeviceSynchronize(); },
      [&] { return cudaMemcpyAsync(&host, data, 4, cudaMemcpyDeviceToHost, stream_); }};
  for (const auto& call : calls) {
    BeginCapture();
    EXPECT_REFUSED(call(), cudaErrorStreamCaptureUnsupported, "capture");
    cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
    EXPECT_OK(cudaStreamIsCapturing(stream_, &status));
    EXPECT_EQ(status, cudaStreamCaptureStatusInvalidated);
    EXPECT_EQ(Add({stream_}, data, 1, data), cudaErrorStreamCaptureInvalidated);
    EndSpoiledCapture();
  }
}

TEST_F(Captures, AnEventFromOutsideCannotBeAwaited) {
  EXPECT_OK(cudaEventRecord(event_, side_));
  BeginCapture();
  EXPECT_REFUSED(cudaStreamWaitEvent(stream_, event_), cudaErrorStreamCaptureIsolation, "outside");
  EndSpoiledCapture();
}

TEST_F(Captures, OnlyGlobalModeBindsOtherThreads) {
  const auto elsewhere = [](const std::function<cudaError_t()>& call) {
    cudaError_t status = cudaSuccess;
    std::thread([&] { status = call(); }).join();
    return status;
  };
  const auto query = [&] { return cudaEventQuery(event_); };
  BeginCapture(cudaStreamCaptureModeGlobal);
  EXPECT_REFUSED(elsewhere(query), cudaErrorStreamCaptureUnsupported, "during capture");
  EndSpoiledCapture();

  cudaGraph_t graph = nullptr;
  BeginCapture(cudaStreamCaptureModeThreadLocal);
  EXPECT_OK(elsewhere(query));
  EXPECT_REFUSED(elsewhere([&] { return cudaStreamEndCapture(stream_, &graph); }),
                 cudaErrorStreamCaptureWrongThread, "another thread");
  EndSpoiledCapture();
}

TEST_F(Captures, AThreadInRelaxedModeMayAllocate) {
  cudaStreamCaptureMode mode = cudaStreamCaptureModeRelaxed;
  BeginCapture();
  EXPECT_OK(cudaThreadExchangeStreamCaptureMode(&mode));
  Allocate(1);
  EXPECT_OK(cudaThreadExchangeStreamCaptureMode(&mode));
  EXPECT_EQ(mode, cudaStreamCaptureModeRelaxed);
  EXPECT_OK(cudaGraphExecDestroy(EndCapture()));
}

TEST_F(Captures, AGraphWhoseMemoryWasFreedIsRefused) {
  float* data = nullptr;
  EXPECT_OK(cudaMalloc(&data, 4));
  BeginCapture();
  EXPECT_OK(AddThroughStruct({stream_}, data, 1, data));
  cudaGraphExec_t graph = EndCapture();
  EXPECT_OK(cudaFree(data));
  EXPECT_REFUSED(cudaGraphLaunch(graph, stream_), cudaErrorIllegalAddress, "has been freed");
  EXPECT_OK(cudaGraphExecDestroy(graph));
}

}  // namespace
}  // namespace coppice::stand_in
