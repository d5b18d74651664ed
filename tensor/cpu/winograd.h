#pragma once

#include <cstdint>

#include "tensor/cpu/context.h"
#include "tensor/cpu/conv_layer.h"

// 3 x 3 convolutions of stride 1 and padding 1 in a quarter of the multiplications: transform the
// inputs and the filters, multiply 36 pairs of matrices, and transform back.
namespace coppice::cpu::winograd {

// Whether it can do this layer, and faster than the plain way.
bool suits(const ConvLayer& layer);
// The squares of 4 x 4 pixels that cover `images`.
int64_t squares_in(const Images& images);

// The forward pass, or the input's gradient, which is the same with turned filters.
void apply_weights(Context& context, const ConvLayer& layer, Direction direction);
void backward_weight(Context& context, const ConvLayer& layer);

}  // namespace coppice::cpu::winograd
