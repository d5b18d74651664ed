#pragma once

#include <optional>
#include <string>

#include "data/image_source.h"

namespace coppice::data {

// Finds train-images-idx3-ubyte, train-labels-idx1-ubyte and their t10k- or test- counterparts, in
// the folder or in its raw/ or gzip/. A name may have a dot before "idx", may end in ".gz", and may
// start with that of its set, as in emnist-letters-. Empty if there is none of the four. Throws
// InputError if there are several sets.
std::optional<ImageSplits> open_idx_folder(const std::string& folder);

// The set that this is one of the four files of. Empty if its name is not like theirs.
std::optional<ImageSplits> open_idx_set(const std::string& file);

}  // namespace coppice::data
