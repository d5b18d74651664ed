#include <cmath>
#include <cstdlib>

#include "tests/cuda_stand_in/self_test/fixture.h"
#include "tests/cuda_stand_in/self_test/kernels.h"

namespace coppice::stand_in {
namespace {

using Devices = StandInTest;
using DeviceMemory = StandInTest;
using Streams = StandInTest;
using ProcessDeathTest = StandInTest;

constexpr cudaError_t kBadValue = cudaErrorInvalidValue;
constexpr cudaError_t kBadHandle = cudaErrorInvalidResourceHandle;

cudaError_t CountDevices(const Machine& machine, int* count) {
  const ScopedMachine scope(machine);
  return cudaGetDeviceCount(count);
}

TEST_F(Devices, TheMachineDecidesWhatIsFound) {
  int count = 0;
  EXPECT_EQ(CountDevices({.driver_version = 0}, &count), cudaErrorInsufficientDriver);
  EXPECT_EQ(CountDevices({.driver_version = 12080}, &count), cudaErrorInsufficientDriver);
  EXPECT_EQ(CountDevices({.visible_devices = ""}, &count), cudaErrorNoDevice);
  EXPECT_OK(CountDevices({.device_count = 4, .visible_devices = "3,1,7,0"}, &count));
  EXPECT_EQ(count, 2);
  EXPECT_EQ(cudaSetDevice(2), cudaErrorInvalidDevice);

  const ScopedMachine scope({.compute_capability = 75, .visible_devices = "1"});
  int minor = 0;
  char bus[16];
  EXPECT_OK(cudaDeviceGetAttribute(&minor, cudaDevAttrComputeCapabilityMinor, 0));
  EXPECT_EQ(minor, 5);
  EXPECT_OK(cudaDeviceGetPCIBusId(bus, sizeof(bus), 0));
  EXPECT_STREQ(bus, "0000:02:00.0");
}

TEST_F(Devices, AnotherDevicesObjectsAreRefused) {
  float* here = Allocate(1);
  EXPECT_OK(cudaSetDevice(1));
  float* there = Allocate(1);
  EXPECT_REFUSED(Add({stream_}, here, 0, here), kBadHandle, "current device is 1");
  EXPECT_OK(cudaSetDevice(0));
  EXPECT_REFUSED(Add({stream_}, there, 0, here), kBadValue, "on device 1");
}

TEST_F(DeviceMemory, StartsPoisonedAndRunsOut) {
  const ScopedMachine small({.memory_bytes = 1000});
  EXPECT_TRUE(std::isnan(Download(Allocate(200) + 199)[0]));
  size_t free = 0, total = 0;
  EXPECT_OK(cudaMemGetInfo(&free, &total));
  EXPECT_EQ(free, 200);
  void* more = nullptr;
  EXPECT_EQ(cudaMalloc(&more, 201), cudaErrorMemoryAllocation);
  EXPECT_EQ(LiveObjects()["device memory"], 1);
}

TEST_F(DeviceMemory, BadCopiesAndFreesAreRefused) {
  float host[4] = {}, *device = Allocate(3), *freed = nullptr;
  const auto copy = [&](void* to, const void* from, size_t bytes, cudaMemcpyKind kind) {
    return cudaMemcpyAsync(to, from, bytes, kind, stream_);
  };
  EXPECT_REFUSED(copy(host, host + 2, 4, cudaMemcpyHostToDevice), kBadValue, "host pointer");
  EXPECT_REFUSED(copy(device, device + 1, 4, cudaMemcpyDeviceToHost), kBadValue, "device pointer");
  EXPECT_REFUSED(copy(device, host, 13, cudaMemcpyHostToDevice), kBadValue, "out of range");
  EXPECT_REFUSED(copy(device, device + 1, 8, cudaMemcpyDeviceToDevice), kBadValue, "overlap");
  EXPECT_REFUSED(cudaMemsetAsync(host, 0, 4, stream_), kBadValue, "host pointer");
  EXPECT_REFUSED(cudaFreeHost(device), kBadValue, "not the start of a live pinned");
  EXPECT_OK(cudaMalloc(&freed, 4));
  EXPECT_OK(cudaFree(freed));
  EXPECT_REFUSED(cudaFree(freed), kBadValue, "double free");
}

TEST_F(DeviceMemory, APinnedSourceIsReadLateAndAPageableOneAtOnce) {
  float pageable = 1, *pinned = Pinned(1), *device = Allocate(2);
  EXPECT_OK(cudaMemcpyAsync(device, &pageable, 4, cudaMemcpyHostToDevice, stream_));
  EXPECT_OK(cudaMemcpyAsync(device + 1, pinned, 4, cudaMemcpyHostToDevice, stream_));
  pageable = *pinned = 2;
  EXPECT_EQ(Download(device, 2), (Floats{1, 2}));
}

TEST_F(Streams, WorkRunsOnlyOnceItIsAwaited) {
  float *device = Upload({7}), *pinned = Pinned(0);
  const int64_t synchronizations = ReadCounters().host_synchronizations;
  EXPECT_OK(cudaMemcpyAsync(pinned, device, 4, cudaMemcpyDeviceToHost, stream_));
  EXPECT_OK(cudaEventRecord(event_, stream_));
  EXPECT_OK(Add({stream_}, device, 1, pinned));
  EXPECT_EQ(cudaEventQuery(event_), cudaErrorNotReady);
  EXPECT_EQ(*pinned, 0);
  EXPECT_OK(cudaEventQuery(event_));
  EXPECT_EQ(*pinned, 7);
  EXPECT_OK(cudaStreamSynchronize(stream_));
  EXPECT_EQ(*pinned, 8);
  EXPECT_EQ(ReadCounters().host_synchronizations, synchronizations + 1);
}

TEST_F(Streams, AReadThatMissesItsEventGetsTheOldValue) {
  for (const bool ordered : {true, false}) {
    float *data = Upload({1}), *out = Allocate(1);
    EXPECT_OK(Add({side_}, data, 1, data));
    if (ordered) Order(side_, stream_);
    EXPECT_OK(Add({stream_}, data, 0, out));
    EXPECT_EQ(Download(out), Floats{ordered ? 2.0F : 1.0F});
  }
}

TEST_F(Streams, OtherSchedulesShowAnEarlyOverwrite) {
  const auto read_then_overwrite = [&](const Machine& machine, bool ordered) {
    const ScopedMachine scope(machine);
    float *data = Upload({1}), *out = Allocate(1);
    EXPECT_OK(Add({stream_}, data, 0, out));
    if (ordered) Order(stream_, side_);
    EXPECT_OK(Add({side_}, data, 1, data));
    return Download(out)[0];
  };
  EXPECT_EQ(read_then_overwrite({.schedule = Schedule::kRunAhead}, true), 1);
  EXPECT_EQ(read_then_overwrite({.schedule = Schedule::kRunAhead}, false), 2);
  Floats seen;
  for (uint64_t seed = 0; seed < 12; ++seed) {
    const Machine machine = {.schedule = Schedule::kSeeded, .seed = seed};
    EXPECT_EQ(read_then_overwrite(machine, true), 1);
    seen.push_back(read_then_overwrite(machine, false));
  }
  EXPECT_THAT(seen, testing::IsSupersetOf({1, 2}));
}

TEST_F(Streams, BadHandlesAreRefused) {
  cudaStream_t destroyed = nullptr;
  EXPECT_OK(cudaStreamCreateWithFlags(&destroyed, cudaStreamNonBlocking));
  EXPECT_OK(cudaStreamDestroy(destroyed));
  EXPECT_REFUSED(cudaStreamQuery(destroyed), kBadHandle, "was destroyed");
  EXPECT_REFUSED(cudaStreamQuery(nullptr), kBadHandle, "default stream");
  EXPECT_REFUSED(cudaStreamQuery(reinterpret_cast<cudaStream_t>(event_)), kBadHandle, "not event");
  EXPECT_REFUSED(cudaEventQuery(reinterpret_cast<cudaEvent_t>(this)), kBadHandle, "never created");
}

TEST_F(ProcessDeathTest, TheHostCannotTouchDeviceMemory) {
  volatile float* device = Upload({1});
  EXPECT_DEATH(*device = 2, "host code touched device memory");
}

TEST(ExitDeathTest, ALeakOrAnIgnoredViolationFailsTheProcess) {
  const testing::ExitedWithCode unclean(kUncleanExitStatus);
  void* memory = nullptr;
  EXPECT_EXIT((cudaMalloc(&memory, 4), std::exit(0)), unclean, "leaked: device memory x 1");
  EXPECT_EXIT((cudaStreamQuery(nullptr), std::exit(0)), unclean, "at exit: cudaStreamQuery");
}

}  // namespace
}  // namespace coppice::stand_in
