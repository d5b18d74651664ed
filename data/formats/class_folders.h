#pragma once

#include <string>

#include "data/formats/image_data.h"
#include "data/image_source.h"

namespace coppice::data {

// torchvision's ImageFolder:
// train/CLASS/* and val/CLASS/* or test/CLASS/*; one of those alone; or CLASS/*, which becomes the
// training split. Without a list, the classes are the sorted names of the training split's folders.
ImageSplits open_class_folders(const std::string& folder, const DataRequest& request);

}  // namespace coppice::data
