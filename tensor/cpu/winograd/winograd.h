#pragma once

#include <cstdint>
#include <memory>

#include "tensor/cpu/kernels/context.h"
#include "tensor/cpu/kernels/conv_algorithm.h"

// 3 x 3 convolutions of stride 1 and padding 1 in a quarter of the multiplications: transform the
// inputs and the filters, multiply 36 pairs of matrices, and transform back.
namespace coppice::cpu::winograd {

// Whether it can do this layer, and faster than a direct convolution.
bool suits(const ConvLayer& layer);
// The squares of 4 x 4 pixels that cover `images`: "tiles" in the literature.
int64_t squares_in(const Images& images);

std::unique_ptr<ConvAlgorithm> make_convolution(Context& context);

}  // namespace coppice::cpu::winograd
