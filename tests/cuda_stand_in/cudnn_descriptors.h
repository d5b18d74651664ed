#pragma once

#include <cudnn.h>

#include "tests/cuda_stand_in/convolution.h"
#include "tests/cuda_stand_in/process.h"

namespace coppice::stand_in {

struct DnnHandle : Object {
  static constexpr const char* kKind = "cuDNN handle";
  cudaStream_t stream = nullptr;
};

cudnnStatus_t DnnCall(const char* call, const std::function<void()>& body);

// The handles that every convolution call takes, in one order whatever the pass.
struct Descriptors {
  Pass pass;
  cudnnHandle_t handle;
  cudnnTensorDescriptor_t x;
  cudnnFilterDescriptor_t w;
  cudnnConvolutionDescriptor_t convolution;
  cudnnTensorDescriptor_t y;
};

// Refuses descriptors that disagree, or that are no documented configuration.
Convolution Resolve(const Descriptors& descriptors);
cudnnMathType_t MathTypeOf(cudnnConvolutionDescriptor_t convolution);

}  // namespace coppice::stand_in
