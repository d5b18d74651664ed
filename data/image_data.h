#pragma once

#include <string>

#include "data/image_splits.h"

namespace coppice::data {

// Reads and checks the data that `--data` names. Throws InputError, which names the file at fault.
//
//   ""        the sample of Fashion-MNIST inside the binary: 6,000 training and 1,000 test images
//   a folder  four IDX files with MNIST's names, gzipped or not, there or in its raw/ subfolder
ImageSplits open_image_data(const std::string& path);

}  // namespace coppice::data
