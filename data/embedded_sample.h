#pragma once

#include "data/image_splits.h"

namespace coppice::data {

// The files of data/fashion_mnist_sample, which are linked into the binary.
ImageSplits open_embedded_sample();

}  // namespace coppice::data
