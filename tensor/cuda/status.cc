#include "tensor/cuda/status.h"

#include <climits>

#include "base/text.h"

namespace coppice::cuda {
namespace {

const char* remedy_for(cudaError_t status) {
  switch (status) {
    case cudaErrorNoKernelImageForDevice:
      return ". Build with this card's architecture in --//tools:cuda_architectures.";
    case cudaErrorUnsupportedPtxVersion:
      return ". Update the driver, or add this card's architecture to "
             "--//tools:cuda_architectures.";
    case cudaErrorDevicesUnavailable:
    case cudaErrorMemoryAllocation: return ". See with nvidia-smi what else is using the GPU.";
    default: return "";
  }
}

}  // namespace

void check(cudaError_t status, const char* what) {
  if (status == cudaSuccess) return;
  forget_last_error();
  fail_fmt("{}: {} ({}){}", what, cudaGetErrorString(status), cudaGetErrorName(status),
           remedy_for(status));
}

void forget_last_error() noexcept { static_cast<void>(cudaGetLastError()); }

int to_int(int64_t size, const char* op) {
  if (size > INT_MAX) {
    fail_fmt("{}: a size of {} is more than the GPU's limit of {}. Use a smaller batch.", op,
             with_commas(size), with_commas(INT_MAX));
  }
  return static_cast<int>(size);
}

}  // namespace coppice::cuda
