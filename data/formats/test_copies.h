#pragma once

#include <cstdint>
#include <vector>

#include "data/image_source.h"

namespace coppice::data {

// The test images whose bytes are those of a training image, in order. It compares only images with
// the same fingerprint, those of one class first, and reads at most 256 MiB. So each one that it
// gives is a copy, and in large data there may be more.
std::vector<int64_t> find_test_copies(const ImageSplits& splits);

int64_t count_test_copies(const ImageSplits& splits);

}  // namespace coppice::data
