#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "data/formats/idx.h"

namespace coppice::data {

// The binary version of CIFAR-10 or CIFAR-100, in the folder or in the subfolder that its archive
// unpacks to. Empty if there is none. Throws InputError for a damaged set, or the Python version.
std::optional<ImageSplits> open_cifar(const std::string& folder);

// Adds one batch file to `split`. A record is the label, which in CIFAR-100 follows a coarse label,
// and then 32x32 planes of red, green and blue. `classes` is 10 or 100.
void append_cifar_batch(const std::string& name, std::string_view file, int classes,
                        IdxSplit& split);

}  // namespace coppice::data
