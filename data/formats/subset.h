#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "data/image_source.h"

namespace coppice::data {

using SharedImages = std::shared_ptr<const ImageSource>;

// The images at `indices`. If `new_labels` is given, label L becomes new_labels[L].
SharedImages select_images(SharedImages source, std::vector<int64_t> indices,
                           std::vector<int64_t> new_labels = {});

// In any order of the classes: no class returns once another has begun.
bool is_sorted_by_class(const ImageSource& source);

// The first `limit` images. From a source that is sorted by class, where those would all be of one
// class, it takes them at even steps instead.
SharedImages limit_images(SharedImages source, int64_t limit);

// Reads each image once, when it is first asked for, and keeps its pixels. They have one size.
SharedImages keep_images(SharedImages source);

// Up to `count` indices below `size`, at even steps.
std::vector<int64_t> evenly_spaced(int64_t count, int64_t size);

}  // namespace coppice::data
