#pragma once

#include <cuda_runtime.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <string>
#include <vector>

#include "tests/cuda_stand_in/control.h"

namespace coppice::stand_in {

using Floats = std::vector<float>;

// Every library's success is 0.
#define EXPECT_OK(call) EXPECT_EQ(static_cast<int>(call), 0)

#define EXPECT_VIOLATION(words) \
  EXPECT_THAT(TakeViolations(), testing::ElementsAre(testing::HasSubstr(words)))

#define EXPECT_REFUSED(call, status, words) \
  do {                                      \
    EXPECT_EQ(call, status);                \
    EXPECT_VIOLATION(words);                \
  } while (false)

// A default machine, two streams, an event, and memory that is freed after the test, which must
// leave nothing else behind.
class StandInTest : public testing::Test {
 protected:
  void SetUp() override {
    EXPECT_OK(cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking));
    EXPECT_OK(cudaStreamCreateWithPriority(&side_, cudaStreamNonBlocking, -1));
    EXPECT_OK(cudaEventCreateWithFlags(&event_, cudaEventDisableTiming));
  }

  void TearDown() override {
    EXPECT_OK(cudaDeviceSynchronize());
    for (void* memory : device_memory_) EXPECT_OK(cudaFree(memory));
    for (void* memory : pinned_memory_) EXPECT_OK(cudaFreeHost(memory));
    EXPECT_OK(cudaEventDestroy(event_));
    EXPECT_OK(cudaStreamDestroy(side_));
    EXPECT_OK(cudaStreamDestroy(stream_));
    EXPECT_THAT(TakeViolations(), testing::IsEmpty());
    EXPECT_THAT(LiveObjects(), testing::IsEmpty());
  }

  template <typename T = float>
  T* Allocate(size_t count) {
    T* memory = nullptr;
    EXPECT_OK(cudaMalloc(&memory, count * sizeof(T)));
    device_memory_.push_back(memory);
    return memory;
  }

  float* Pinned(float value) {
    float* memory = nullptr;
    EXPECT_OK(cudaHostAlloc(&memory, sizeof(float), cudaHostAllocDefault));
    pinned_memory_.push_back(memory);
    *memory = value;
    return memory;
  }

  template <typename T = float>
  T* Upload(const std::vector<T>& values) {
    T* memory = Allocate<T>(values.size());
    EXPECT_OK(cudaMemcpyAsync(memory, values.data(), values.size() * sizeof(T),
                              cudaMemcpyHostToDevice, stream_));
    EXPECT_OK(cudaStreamSynchronize(stream_));
    return memory;
  }

  template <typename T>
  std::vector<T> Download(const T* memory, size_t count = 1) {
    std::vector<T> values(count);
    EXPECT_OK(
        cudaMemcpyAsync(values.data(), memory, count * sizeof(T), cudaMemcpyDeviceToHost, stream_));
    EXPECT_OK(cudaStreamSynchronize(stream_));
    return values;
  }

  void Order(cudaStream_t first, cudaStream_t then) {
    EXPECT_OK(cudaEventRecord(event_, first));
    EXPECT_OK(cudaStreamWaitEvent(then, event_));
  }

  void BeginCapture(cudaStreamCaptureMode mode = cudaStreamCaptureModeThreadLocal) {
    EXPECT_OK(cudaStreamBeginCapture(stream_, mode));
  }

  cudaGraphExec_t EndCapture() {
    cudaGraph_t graph = nullptr;
    cudaGraphExec_t executable = nullptr;
    EXPECT_OK(cudaStreamEndCapture(stream_, &graph));
    EXPECT_OK(cudaGraphInstantiate(&executable, graph));
    EXPECT_OK(cudaGraphDestroy(graph));
    return executable;
  }

  void EndSpoiledCapture() {
    cudaGraph_t graph = nullptr;
    EXPECT_EQ(cudaStreamEndCapture(stream_, &graph), cudaErrorStreamCaptureInvalidated);
    EXPECT_EQ(graph, nullptr);
  }

  ScopedMachine machine_{Machine{}};
  cudaStream_t stream_ = nullptr, side_ = nullptr;
  cudaEvent_t event_ = nullptr;

 private:
  std::vector<void*> device_memory_, pinned_memory_;
};

}  // namespace coppice::stand_in
