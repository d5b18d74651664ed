#pragma once

// Public. Tensors, the Runtime that owns their device, random numbers, files and errors.

#if __cplusplus < 202002L
#error "Coppice needs C++20. Add copts = [\"-std=c++20\"] to the target that includes it."
#endif

// IWYU pragma: begin_exports
#include "base/error.h"
#include "base/range.h"
#include "tensor/captured_step.h"
#include "tensor/cpu/cpu_device.h"
#include "tensor/cuda/cuda_device.h"
#include "tensor/named_tensors.h"
#include "tensor/runtime.h"
#include "tensor/safetensors.h"
#include "tensor/tensor.h"
#include "tensor/types/dtype.h"
#include "tensor/types/random.h"
#include "tensor/types/shape.h"
// IWYU pragma: end_exports
