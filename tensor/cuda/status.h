#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>

namespace coppice::cuda {

// Throws an Error that starts with `what`, unless the call succeeded.
void check(cudaError_t status, const char* what);

// CUDA keeps a thread's last error, and a library that looks there would take it for its own.
void forget_last_error() noexcept;

// For the sizes that CUDA and its libraries take as int. `op` is named if it is too large.
int to_int(int64_t size, const char* op);

}  // namespace coppice::cuda
