#include "tests/cuda_stand_in/self_test/kernels.h"

namespace coppice::stand_in {
namespace {

constexpr unsigned kAllLanes = 0xFFFFFFFF;

__global__ void AddKernel(const float* __restrict__ in, float addend, float* __restrict__ out) {
  const unsigned block = blockIdx.x + gridDim.x * (blockIdx.y + gridDim.y * blockIdx.z);
  const unsigned i =
      threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * (threadIdx.z + blockDim.z * block));
  out[i] = in[i] + addend;
}

struct LargeArguments {
  float addends[8186];
  const float* in;
  float* out;
};

__global__ void AddThroughStructKernel(const __grid_constant__ LargeArguments arguments) {
  *arguments.out = *arguments.in + arguments.addends[8185];
}

__global__ void __launch_bounds__(256) SumKernel(const float* in, float* out, bool with_barrier) {
  __shared__ float warp_sums[8];
  float sum = in[blockIdx.x * blockDim.x + threadIdx.x];
  for (int delta = 16; delta > 0; delta /= 2) sum += __shfl_down_sync(kAllLanes, sum, delta);
  if (threadIdx.x % 32 == 0) warp_sums[threadIdx.x / 32] = sum;
  if (with_barrier) __syncthreads();
  if (threadIdx.x != 0) return;
  for (unsigned warp = 1; warp < blockDim.x / 32; ++warp) sum += warp_sums[warp];
  out[blockIdx.x] = sum;
}

__global__ void ShuffleKernel(float* out) {
  const int lane = threadIdx.x;
  out[3 * lane] = __shfl_sync(kAllLanes, lane, 10, 8);
  out[3 * lane + 1] = __shfl_down_sync(kAllLanes, lane, 3, 8);
  out[3 * lane + 2] = __shfl_xor_sync(kAllLanes, lane, 9, 8);
}

__global__ void OrderKernel(int* counter, float* out) { out[atomicAdd(counter, 1)] = blockIdx.x; }

__global__ void CopyKernel(const float* in, float* out) {
  *reinterpret_cast<float4*>(out) = *reinterpret_cast<const float4*>(in);
}

__global__ void DivergeKernel(Divergence divergence) {
  if (threadIdx.x == 5) {
    if (divergence == Divergence::kTwoBarriers) __syncthreads();
    return;
  }
  if (divergence == Divergence::kAbsentLane) {
    __shfl_sync(kAllLanes, 1, 0);
  } else {
    __syncthreads();
  }
}

template <typename Kernel, typename... Arguments>
cudaError_t Start(LaunchShape shape, Kernel kernel, const Arguments&... arguments) {
  const cudaLaunchConfig_t config = {shape.grid, shape.block, 0, shape.stream};
  return cudaLaunchKernelEx(&config, kernel, arguments...);
}

}  // namespace

cudaError_t Add(LaunchShape shape, const float* in, float addend, float* out) {
  return Start(shape, AddKernel, in, addend, out);
}

cudaError_t AddThroughStruct(LaunchShape shape, const float* in, float addend, float* out) {
  LargeArguments arguments = {.in = in, .out = out};
  arguments.addends[8185] = addend;
  return Start(shape, AddThroughStructKernel, arguments);
}

cudaError_t SumBlocks(LaunchShape shape, const float* in, float* out, bool with_barrier) {
  return Start(shape, SumKernel, in, out, with_barrier);
}

cudaError_t ShuffleLaneIds(LaunchShape shape, float* out) {
  return Start(shape, ShuffleKernel, out);
}

cudaError_t RecordBlockOrder(LaunchShape shape, int* counter, float* out) {
  return Start(shape, OrderKernel, counter, out);
}

cudaError_t CopyFloat4(LaunchShape shape, const float* in, float* out) {
  return Start(shape, CopyKernel, in, out);
}

cudaError_t Diverge(LaunchShape shape, Divergence divergence) {
  return Start(shape, DivergeKernel, divergence);
}

}  // namespace coppice::stand_in
