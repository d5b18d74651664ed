#include <numeric>

#include "tests/cuda_stand_in/self_test/fixture.h"
#include "tests/cuda_stand_in/self_test/kernels.h"

namespace coppice::stand_in {
namespace {

using Kernels = StandInTest;
using KernelsDeathTest = StandInTest;

Floats Count(size_t size, float first) {
  Floats values(size);
  std::iota(values.begin(), values.end(), first);
  return values;
}

TEST_F(Kernels, EveryThreadOfAThreeDimensionalGridRuns) {
  const size_t size = 12 * 70;
  float *in = Upload(Count(size, 0)), *out = Allocate(size);
  const int64_t launches = ReadCounters().kernel_launches;
  EXPECT_OK(Add({stream_, {2, 3, 2}, {7, 5, 2}}, in, 3, out));
  EXPECT_EQ(Download(out, size), Count(size, 3));
  EXPECT_EQ(ReadCounters().kernel_launches, launches + 1);
}

TEST_F(Kernels, LargeArgumentsAreCopiedAtLaunch) {
  float *in = Upload({1}), *out = Allocate(2);
  EXPECT_OK(AddThroughStruct({stream_}, in, 10, out));
  EXPECT_OK(AddThroughStruct({stream_}, in, 20, out + 1));
  EXPECT_EQ(Download(out, 2), (Floats{11, 21}));
}

TEST_F(Kernels, ABlockSumIsRightOnlyWithItsBarrier) {
  float *in = Upload(Count(512, 1)), *out = Allocate(2);
  const Floats sums = {256 * 257 / 2.0, 256 * 769 / 2.0};
  EXPECT_OK(SumBlocks({stream_, 2, 256}, in, out, /*with_barrier=*/true));
  EXPECT_EQ(Download(out, 2), sums);
  EXPECT_OK(SumBlocks({stream_, 2, 256}, Upload(Floats(512, 1)), out, /*with_barrier=*/true));
  EXPECT_OK(SumBlocks({stream_, 2, 256}, in, out, /*with_barrier=*/false));
  EXPECT_NE(Download(out, 2), sums);
}

TEST_F(Kernels, ShufflesStayWithinTheirSection) {
  float* out = Allocate(96);
  EXPECT_OK(ShuffleLaneIds({stream_, 1, 32}, out));
  EXPECT_EQ(Download(out + 3 * 1, 3), (Floats{2, 4, 1}));
  EXPECT_EQ(Download(out + 3 * 14, 3), (Floats{10, 14, 7}));
}

TEST_F(Kernels, BlocksDoNotRunInAscendingOrder) {
  float* out = Allocate(3);
  EXPECT_OK(RecordBlockOrder({stream_, 3}, Upload<int>({0}), out));
  EXPECT_EQ(Download(out, 3), (Floats{2, 1, 0}));
}

TEST_F(Kernels, DivergenceFailsTheKernelWhenItRuns) {
  for (const auto& [divergence, words] :
       {std::pair(Divergence::kEarlyExit, "some threads exited"),
        std::pair(Divergence::kTwoBarriers, "different __syncthreads()"),
        std::pair(Divergence::kAbsentLane, "absent lanes")}) {
    EXPECT_OK(Diverge({stream_, 1, 64}, divergence));
    EXPECT_REFUSED(cudaStreamSynchronize(stream_), cudaErrorLaunchFailure, words);
  }
  EXPECT_OK(ShuffleLaneIds({stream_, 1, 20}, Allocate(96)));
  EXPECT_REFUSED(cudaStreamSynchronize(stream_), cudaErrorLaunchFailure, "absent lanes");
}

TEST_F(Kernels, BadShapesAreRefused) {
  float* data = Allocate(1);
  for (const LaunchShape shape : {LaunchShape{stream_, 0, 1},
                                  {stream_, 1, 0},
                                  {stream_, 1, 1025},
                                  {stream_, 1, {64, 32}},
                                  {stream_, 1, {1, 1, 65}},
                                  {stream_, {1, 65536}, 1},
                                  {stream_, 1U << 31, 1}}) {
    EXPECT_REFUSED(Add(shape, data, 0, data), cudaErrorInvalidConfiguration, "shape");
  }
  EXPECT_EQ(cudaGetLastError(), cudaErrorInvalidConfiguration);
  EXPECT_OK(cudaGetLastError());
}

TEST_F(Kernels, HostAndFreedPointersAreRefused) {
  float *out = Allocate(1), *freed = nullptr;
  const Floats host = {1};
  EXPECT_OK(cudaMalloc(&freed, 4));
  EXPECT_OK(cudaFree(freed));
  for (const auto launch : {Add, AddThroughStruct}) {
    EXPECT_REFUSED(launch({stream_}, host.data(), 0, out), cudaErrorInvalidValue, "host pointer");
    EXPECT_REFUSED(launch({stream_}, freed, 0, out), cudaErrorInvalidValue, "freed");
  }
}

TEST_F(Kernels, AWriteJustPastTheEndShowsAtFree) {
  float* out = nullptr;
  EXPECT_OK(cudaMalloc(&out, 3 * sizeof(float)));
  EXPECT_OK(Add({stream_, 1, 4}, Upload({1, 2, 3, 4}), 0, out));
  EXPECT_OK(cudaFree(out));
  EXPECT_VIOLATION("wrote outside");
}

TEST_F(KernelsDeathTest, MisalignedAndWildAccessesEndTheProcess) {
  float *in = Upload(Count(64, 0)), *out = Allocate(64);
  EXPECT_OK(CopyFloat4({stream_}, in + 4, out));
  EXPECT_EQ(Download(out, 4), Count(4, 4));
  EXPECT_DEATH((CopyFloat4({stream_}, in + 2, out), Download(out)), "misaligned.*kernels.cu");
  EXPECT_DEATH((CopyFloat4({stream_}, in, out + 2), Download(out)), "misaligned.*kernels.cu");
  EXPECT_DEATH((Add({stream_, 1, 65}, in, 0, out), Download(out)), "illegal address.*kernels.cu");
}

}  // namespace
}  // namespace coppice::stand_in
