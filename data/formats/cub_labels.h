#pragma once

#include <string>

#include "data/formats/label_table.h"

// CUB-200-2011 gives each image an id, and has a list each for the ids' paths, labels and splits.
namespace coppice::data {

// image_class_labels.txt, beside images.txt.
bool is_cub_list(const std::string& path);

// The three lists as one table. Throws InputError.
LabelTable read_cub_list(const std::string& path);

}  // namespace coppice::data
