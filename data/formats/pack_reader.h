#pragma once

#include <string>

#include "base/ledger.h"
#include "data/image_source.h"

namespace coppice::data {

// Maps the file and checks its index, or throws InputError. Each record is checked when it is first
// read, and a damaged one is a BadImage. One of the splits may be empty.
ImageSplits open_pack(const std::string& path, const Ledger& ledger);

}  // namespace coppice::data
