#pragma once

#include <string>

#include "data/image_splits.h"

namespace coppice::data {

// Finds train-images-idx3-ubyte, train-labels-idx1-ubyte and their t10k- or test- counterparts, in
// the folder or in its raw/ subfolder. A name may have a dot before "idx", and may end in ".gz".
ImageSplits open_idx_folder(const std::string& folder);

// True if it has any of the four.
bool is_idx_folder(const std::string& folder);

}  // namespace coppice::data
