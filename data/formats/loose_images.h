#pragma once

#include <memory>
#include <string>
#include <vector>

#include "data/image_source.h"

namespace coppice::data {

// Images with no labels: each of these files, and those at any depth in these folders. They have
// the channels of `shape`, 1 or 3, and are resized to it unless it varies. Every label is 0. Throws
// InputError for a path with no image.
std::shared_ptr<const ImageSource> open_loose_images(const std::vector<std::string>& paths,
                                                     ImageShape shape);

}  // namespace coppice::data
