#pragma once

#include <cuda_runtime_api.h>

// Small kernels, some of them wrong on purpose. Each function launches one.
namespace coppice::stand_in {

struct LaunchShape {
  cudaStream_t stream;
  dim3 grid = 1, block = 1;
};

// out[i] = in[i] + addend, for the thread with linear index i in the grid.
cudaError_t Add(LaunchShape shape, const float* in, float addend, float* out);
// The same for one element, with the pointers deep inside 32,760 bytes of arguments.
cudaError_t AddThroughStruct(LaunchShape shape, const float* in, float addend, float* out);
// out[block] = the sum of the block's inputs, through shuffles and shared memory.
cudaError_t SumBlocks(LaunchShape shape, const float* in, float* out, bool with_barrier);
// Each lane writes what it gets from the three shuffles, in sections of 8 lanes, to out[3 * lane].
cudaError_t ShuffleLaneIds(LaunchShape shape, float* out);
// Each block writes its index to out[the number of blocks that came before].
cudaError_t RecordBlockOrder(LaunchShape shape, int* counter, float* out);
cudaError_t CopyFloat4(LaunchShape shape, const float* in, float* out);

enum class Divergence { kEarlyExit, kTwoBarriers, kAbsentLane };
cudaError_t Diverge(LaunchShape shape, Divergence divergence);

}  // namespace coppice::stand_in
