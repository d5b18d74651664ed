#pragma once

#include <cstdint>

namespace coppice::nn {

// Half a cosine wave from `base_rate` at step 0 to zero at `total_steps`, as PyTorch's
// CosineAnnealingLR; after that it stays at zero. It has no state, so a rewind only needs the step.
double cosine_schedule(double base_rate, int64_t step, int64_t total_steps);

}  // namespace coppice::nn
