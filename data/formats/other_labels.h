#pragma once

#include <string>

#include "data/formats/image_data.h"

namespace coppice::data {

// Folders such as part_1 and part_2 pass for classes. Throws InputError if a table beside them has
// labels that cut across them, or if one that may have such labels cannot be read.
void require_no_other_labels(const std::string& path, const ImageSplits& folders,
                             const DataRequest& request);

}  // namespace coppice::data
