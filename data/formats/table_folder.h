#pragma once

#include <optional>
#include <string>

#include "data/formats/image_data.h"

namespace coppice::data {

// Whether its extension is that of a table or a list.
bool is_table(const std::string& path);

// Images whose labels are in tables or lists, in the folder or one level down. Training images
// that have no table may be in class folders. Empty if there is no table. Throws InputError.
std::optional<ImageSplits> open_table_folder(const std::string& folder, const DataRequest& request);

// The same, for the folder that this table belongs to. It is preferred to any other of its split.
ImageSplits open_table(const std::string& path, const DataRequest& request);

}  // namespace coppice::data
