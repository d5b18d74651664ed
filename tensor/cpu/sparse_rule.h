#pragma once

#include <cstdint>

#include "tensor/cpu/sparse_layout.h"

namespace coppice::cpu {

// Whether a layer with so many live weights should run sparse. It is a formula and not a stopwatch,
// because the two ways round differently, and a run must repeat bit for bit.
bool is_faster_sparse(const ConvLayer& layer, const SparseLayout& layout, int64_t live);

}  // namespace coppice::cpu
