#pragma once

#include <string>
#include <vector>

#include "data/formats/folder_layout.h"

// Layouts that can be read as class folders, and would give scores that mean nothing. Each
// function throws InputError.
namespace coppice::data {

// Folders such as images/ and annotations/ are not classes: the labels are in files.
void require_folders_to_be_classes(const SplitFolder& split);

// A folder named runs that holds both runs and images may be a class, or may be ours.
void require_runs_to_be_apart(const SplitFolder& split);

// By way of links, one folder may stand for two of `classes`, or for a class in both splits.
void require_distinct_folders(const FolderLayout& layout, const std::vector<std::string>& classes);

}  // namespace coppice::data
