#pragma once

// Public. Tensors, the Runtime that owns their device, random numbers, files and errors.

#if __cplusplus < 202002L
#error "Coppice needs C++20. Add copts = [\"-std=c++20\"] to the target that includes it."
#endif

// IWYU pragma: begin_exports
#include "base/error.h"
#include "base/range.h"
#include "tensor/bfloat16.h"
#include "tensor/captured_step.h"
#include "tensor/cpu/cpu_device.h"
#include "tensor/cuda/cuda_device.h"
#include "tensor/dtype.h"
#include "tensor/lazy_safetensors.h"
#include "tensor/lazy_tensors.h"
#include "tensor/named_tensors.h"
#include "tensor/random.h"
#include "tensor/runtime.h"
#include "tensor/safetensors.h"
#include "tensor/shape.h"
#include "tensor/tensor.h"
// IWYU pragma: end_exports
