#pragma once

#include <string>

#include "data/data_request.h"
#include "data/image_splits.h"

namespace coppice::data {

// Reads and checks the data that `--data` names. Throws InputError, which names the file at fault.
//
//   ""        the sample of Fashion-MNIST inside the binary: 6,000 training and 1,000 test images
//   a file    a pack
//   a folder  IDX files, CIFAR's binary batches, or folders of images by class
ImageSplits open_image_data(const std::string& path, const DataRequest& request = {});

}  // namespace coppice::data
