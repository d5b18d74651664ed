#pragma once

#include <memory>

#include "tensor/backend/backend.h"

namespace coppice::reference {

std::unique_ptr<kernel::ElementwiseKernels> make_elementwise();
std::unique_ptr<kernel::ReductionKernels> make_reduction();
std::unique_ptr<kernel::IndexingKernels> make_indexing();
std::unique_ptr<kernel::MatmulKernels> make_matmul();
std::unique_ptr<kernel::ConvolutionKernels> make_convolution();
std::unique_ptr<kernel::NormalizationKernels> make_normalization();
std::unique_ptr<kernel::LayerNormKernels> make_layer_norm();
std::unique_ptr<kernel::PoolingKernels> make_pooling();
std::unique_ptr<kernel::OptimizerKernels> make_optimizer();

}  // namespace coppice::reference
