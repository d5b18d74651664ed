#pragma once

#include "data/formats/idx_array.h"
#include "data/image_splits.h"

namespace coppice::data {

struct IdxSplit {
  IdxArray images;  // [N, H, W], or [N, H, W, C] with 1 to 4 channels.
  IdxArray labels;  // [N]
};

// Checks that the four arrays belong together, or throws InputError. The mean and deviation are the
// training pixels', to three decimals. The description is left to the caller.
ImageSplits make_idx_splits(IdxSplit train, IdxSplit test, int64_t least_classes = 1);

}  // namespace coppice::data
