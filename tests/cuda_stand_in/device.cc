// Devices, versions and error names.

#include <cstdio>
#include <utility>

#include "tests/cuda_stand_in/process.h"

namespace coppice::stand_in {
namespace {

// So few that grid-stride loops sized from this really go round in small tests.
constexpr int kMultiprocessors = 2;

int PhysicalDevice(int ordinal) {
  if (ordinal < 0 || ordinal >= std::ssize(TheProcess().visible)) {
    Fail(cudaErrorInvalidDevice, "there is no device ", ordinal);
  }
  return TheProcess().visible[ordinal];
}

cudaDeviceProp PropertiesOf(int ordinal) {
  const Machine& machine = TheProcess().machine;
  cudaDeviceProp device = {};
  device.pciBusID = PhysicalDevice(ordinal) + 1;
  device.uuid.bytes[15] = static_cast<char>(device.pciBusID);
  std::snprintf(device.name, sizeof(device.name), "CUDA stand-in (no GPU)");
  device.totalGlobalMem = machine.memory_bytes;
  device.major = machine.compute_capability / 10;
  device.minor = machine.compute_capability % 10;
  device.multiProcessorCount = kMultiprocessors;
  device.warpSize = kWarpSize;
  device.maxThreadsPerBlock = kMostThreadsPerBlock;
  device.maxThreadsPerMultiProcessor = machine.compute_capability == 75 ? 1024 : 2048;
  device.sharedMemPerBlock = 48 << 10;
  for (int axis = 0; axis < 3; ++axis) {
    device.maxThreadsDim[axis] = kLargestBlock[axis];
    device.maxGridSize[axis] = kLargestGrid[axis];
  }
  device.unifiedAddressing = device.canMapHostMemory = device.streamPrioritiesSupported = 1;
  return device;
}

int Attribute(const cudaDeviceProp& device, cudaDeviceAttr attribute) {
  switch (attribute) {
    case cudaDevAttrComputeCapabilityMajor: return device.major;
    case cudaDevAttrComputeCapabilityMinor: return device.minor;
    case cudaDevAttrMultiProcessorCount: return device.multiProcessorCount;
    case cudaDevAttrWarpSize: return device.warpSize;
    case cudaDevAttrMaxThreadsPerBlock: return device.maxThreadsPerBlock;
    case cudaDevAttrMaxThreadsPerMultiProcessor: return device.maxThreadsPerMultiProcessor;
    case cudaDevAttrMaxSharedMemoryPerBlock: return device.sharedMemPerBlock;
    case cudaDevAttrMaxGridDimX: return device.maxGridSize[0];
    case cudaDevAttrMaxGridDimY: return device.maxGridSize[1];
    case cudaDevAttrMaxGridDimZ: return device.maxGridSize[2];
    case cudaDevAttrUnifiedAddressing: return device.unifiedAddressing;
    case cudaDevAttrCanMapHostMemory: return device.canMapHostMemory;
    case cudaDevAttrComputeMode: return cudaComputeModeDefault;
    case cudaDevAttrPciBusId: return device.pciBusID;
    default: Refuse(cudaErrorNotSupported, "attribute ", attribute, " is not modelled");
  }
}

std::pair<const char*, const char*> Describe(cudaError_t error) {
#define COPPICE_ERROR(name, text) \
  case name: return { #name, text \
    }
  switch (error) {
    COPPICE_ERROR(cudaSuccess, "no error");
    COPPICE_ERROR(cudaErrorInvalidValue, "invalid argument");
    COPPICE_ERROR(cudaErrorMemoryAllocation, "out of memory");
    COPPICE_ERROR(cudaErrorInvalidConfiguration, "invalid configuration argument");
    COPPICE_ERROR(cudaErrorInsufficientDriver, "the driver is insufficient for the runtime");
    COPPICE_ERROR(cudaErrorNoDevice, "no CUDA-capable device is detected");
    COPPICE_ERROR(cudaErrorInvalidDevice, "invalid device ordinal");
    COPPICE_ERROR(cudaErrorNoKernelImageForDevice, "no kernel image for the device");
    COPPICE_ERROR(cudaErrorInvalidResourceHandle, "invalid resource handle");
    COPPICE_ERROR(cudaErrorIllegalState, "not allowed in the present state");
    COPPICE_ERROR(cudaErrorNotReady, "device not ready");
    COPPICE_ERROR(cudaErrorIllegalAddress, "illegal memory access");
    COPPICE_ERROR(cudaErrorLaunchFailure, "unspecified launch failure");
    COPPICE_ERROR(cudaErrorNotSupported, "operation not supported");
    COPPICE_ERROR(cudaErrorStreamCaptureUnsupported, "not permitted during capture");
    COPPICE_ERROR(cudaErrorStreamCaptureInvalidated, "an earlier error spoiled the capture");
    COPPICE_ERROR(cudaErrorStreamCaptureMerge, "two captures would merge");
    COPPICE_ERROR(cudaErrorStreamCaptureUnmatched, "the capture began on another stream");
    COPPICE_ERROR(cudaErrorStreamCaptureUnjoined, "the capture has unjoined work");
    COPPICE_ERROR(cudaErrorStreamCaptureIsolation, "a dependency on uncaptured work");
    COPPICE_ERROR(cudaErrorCapturedEvent, "the event was last recorded in a capture");
    COPPICE_ERROR(cudaErrorStreamCaptureWrongThread, "the capture began on another thread");
    COPPICE_ERROR(cudaErrorTimeout, "wait operation timed out");
    default: return {"unrecognized error code", "unrecognized error code"};
  }
#undef COPPICE_ERROR
}

}  // namespace

extern "C" {

cudaError_t cudaGetDeviceCount(int* count) {
  return RuntimeCall(__func__, [&] { Required(count) = TheProcess().visible.size(); });
}

cudaError_t cudaSetDevice(int device) {
  return RuntimeCall(__func__, [&] {
    PhysicalDevice(device);
    ThisThread().device = device;
  });
}

cudaError_t cudaGetDevice(int* device) {
  return RuntimeCall(__func__, [&] { Required(device) = ThisThread().device; });
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device) {
  return RuntimeCall(__func__, [&] { Required(properties) = PropertiesOf(device); });
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int device) {
  return RuntimeCall(__func__,
                     [&] { Required(value) = Attribute(PropertiesOf(device), attribute); });
}

cudaError_t cudaDeviceGetPCIBusId(char* text, int length, int device) {
  return RuntimeCall(__func__, [&] {
    if (length < 13) Refuse(cudaErrorInvalidValue, "a bus id needs 13 characters");
    std::snprintf(&Required(text), length, "0000:%02X:00.0", PropertiesOf(device).pciBusID);
  });
}

cudaError_t cudaDeviceGetStreamPriorityRange(int* least, int* greatest) {
  return RuntimeCall(__func__, [&] {
    if (least != nullptr) *least = 0;
    if (greatest != nullptr) *greatest = -5;
  });
}

cudaError_t cudaDriverGetVersion(int* version) {
  return static_cast<cudaError_t>(
      Enter(__func__, 0, [&] { Required(version) = TheProcess().machine.driver_version; }));
}

cudaError_t cudaRuntimeGetVersion(int* version) {
  return static_cast<cudaError_t>(Enter(__func__, 0, [&] { Required(version) = CUDART_VERSION; }));
}

cudaError_t cudaGetLastError() { return std::exchange(ThisThread().last_error, cudaSuccess); }
const char* cudaGetErrorName(cudaError_t error) { return Describe(error).first; }
const char* cudaGetErrorString(cudaError_t error) { return Describe(error).second; }

}  // extern "C"
}  // namespace coppice::stand_in
