#pragma once

#include <optional>
#include <string>
#include <vector>

#include "data/formats/image_data.h"

namespace coppice::data {

// Whether its extension is that of a table or a list.
bool is_table(const std::string& path);

// Those that may have labels, by their names, in the folder or one level down.
std::vector<std::string> find_tables(const std::string& root);

// Images whose labels are in those tables. Training images that have no table may be in class
// folders. Empty if there is no table. Throws InputError.
std::optional<ImageSplits> open_table_folder(const std::string& folder, const DataRequest& request);

// The same, for the folder that this table belongs to. It is preferred to any other of its split.
ImageSplits open_table(const std::string& path, const DataRequest& request);

}  // namespace coppice::data
