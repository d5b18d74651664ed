#pragma once

#include <vector>

#include "nn/parameter.h"

namespace coppice::nn {

// As torch.nn.utils.clip_grad_norm_: scales all gradients alike, so that their joint L2 norm is at
// most `max_norm`. Pruned places do not count, but dense gradients there are scaled too. Returns
// the norm before clipping as one fp64 on the device: the host reads nothing, so a step that clips
// can be captured.
//
// Of sharded parameters it is a collective, and takes the norm over all ranks' slices.
Tensor clip_grad_norm(const std::vector<Parameter>& parameters, double max_norm);

}  // namespace coppice::nn
