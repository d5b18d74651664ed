#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "data/formats/idx.h"

namespace coppice::data {

// CIFAR-10 or CIFAR-100 in the folder, or their binary versions in the subfolders that those unpack
// to. Empty if there is none. Throws InputError for a damaged set.
std::optional<ImageSplits> open_cifar(const std::string& folder);

// A batch of the Python version, as one of the binary version.
std::string unpickle_cifar_batch(const std::string& name, std::string_view file, int classes);

// Adds one binary batch to `split`. A record is the label, which in CIFAR-100 follows a coarse
// label, and then 32x32 planes of red, green and blue. `classes` is 10 or 100.
void append_cifar_batch(const std::string& name, std::string_view file, int classes,
                        IdxSplit& split);

}  // namespace coppice::data
