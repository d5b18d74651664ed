#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

// Where the running thread is. One kernel thread runs at a time.
// NOLINTBEGIN(*-non-const-global-variables)
extern uint3 threadIdx, blockIdx;
extern dim3 blockDim, gridDim;
// NOLINTEND(*-non-const-global-variables)

// What kernel_shim.h needs from the stand-in.
namespace coppice::stand_in {

inline constexpr int kWarpSize = 32;

// A kernel with its arguments.
struct BoundKernel {
  void (*run_thread)(const void* arguments);
  std::shared_ptr<const void> arguments;
  const char* site;  // File and line of the launch.
};

struct ArgumentBytes {
  const void* data;
  size_t size;
  bool is_pointer;
  bool may_hold_pointers;
};

cudaError_t LaunchKernel(const cudaLaunchConfig_t* config, const BoundKernel& kernel,
                         std::span<const ArgumentBytes> arguments);

// `line` tells one __syncthreads() from another.
void SyncBlock(int line);
void SyncWarp(unsigned mask);
// Offers `value` to the lanes in `mask`, and returns what lane `source` offered.
uint64_t Shuffle(unsigned mask, uint64_t value, int source);

}  // namespace coppice::stand_in
