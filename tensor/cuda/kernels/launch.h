#pragma once

#include <cuda_runtime.h>

#include <cstdint>

#include "tensor/cuda/status.h"
#include "tensor/cuda/stream_context.h"
#include "tensor/types/scalar_function.h"

// Asking for only two blocks on a multiprocessor gives a thread up to 128 registers. With no such
// number, ptxas spills registers to fit more blocks.
#define COPPICE_KERNEL __global__ void __launch_bounds__(kBlockSize, 2)

// Every kernel has one-dimensional blocks of one size, and a grid that follows from shapes alone,
// never from the card. So each sum has one order, and gives the same bits every time.
namespace coppice::cuda {

inline constexpr int kBlockSize = 256;
inline constexpr int kWarpSize = 32;
inline constexpr unsigned kWholeWarp = 0xffffffffU;

COPPICE_SCALAR int64_t divide_up(int64_t a, int64_t b) { return (a + b - 1) / b; }
COPPICE_SCALAR int64_t smaller(int64_t a, int64_t b) { return a < b ? a : b; }
COPPICE_SCALAR int64_t larger(int64_t a, int64_t b) { return a > b ? a : b; }

// The one launch point. Nothing is launched for no blocks.
template <class... Parameters, class... Arguments>
void launch(const StreamContext& context, const char* op, int64_t blocks,
            void (*kernel)(Parameters...), const Arguments&... arguments) {
  if (blocks == 0) return;
  cudaLaunchConfig_t config{};
  config.gridDim = dim3(to_int(blocks, op));
  config.blockDim = dim3(kBlockSize);
  config.stream = context.stream();
  check(cudaLaunchKernelEx(&config, kernel, arguments...), op);
  context.count_launch();
}

// For kernels in which each group of `kGroup` threads takes an item at a time:
//   for (int64_t item = first_item<kGroup>(); item < items; item += item_step<kGroup>())
template <int kGroup = 1>
int64_t blocks_for(int64_t items) {
  return smaller(divide_up(items, kBlockSize / kGroup), int64_t{1} << 20);
}

template <int kGroup = 1>
__device__ int64_t first_item() {
  return int64_t{blockIdx.x} * (kBlockSize / kGroup) + threadIdx.x / kGroup;
}

template <int kGroup = 1>
__device__ int64_t item_step() {
  return int64_t{gridDim.x} * (kBlockSize / kGroup);
}

// The thread's place in its group.
template <int kGroup = kWarpSize>
__device__ int lane() {
  return static_cast<int>(threadIdx.x % kGroup);
}

// The whole warp calls it, and each thread gets the same bits.
template <class T>
__device__ T warp_sum(T value) {
  for (int distance = kWarpSize / 2; distance > 0; distance /= 2) {
    value += __shfl_xor_sync(kWholeWarp, value, distance);
  }
  return value;
}

}  // namespace coppice::cuda
