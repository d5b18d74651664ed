#pragma once

#include <string>
#include <vector>

// Coppice's own runs and reports may lie inside a data set, and are no part of it.
namespace coppice::data {

// The subfolders of `folder`, but for runs, reports, and folders that hold those and no images.
// `out` is where a run is about to go, or "". Throws InputError if that holds images.
std::vector<std::string> list_data_folders(const std::string& folder, const std::string& out);

}  // namespace coppice::data
