#pragma once

#include "tensor/cpu/context.h"
#include "tensor/cpu/conv_layer.h"

namespace coppice::cpu::winograd {

// Computes each image's four corner pixels again, as plain sums.
//
// A corner has four of the nine taps, but Winograd's transform gives it the rounding errors of all
// nine. With few channels to average over, that can pass the error allowed for so short a sum.
void redo_corners(Context& context, const ConvLayer& layer, Direction direction);

}  // namespace coppice::cpu::winograd
