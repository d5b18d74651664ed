#pragma once

#include <string>
#include <vector>

namespace coppice::data {

struct SplitFolder {
  bool exists() const { return !classes.empty(); }
  bool is_flat() const { return !path.empty() && classes.empty(); }

  std::string path;
  std::vector<std::string> classes;  // Its subfolders, sorted, without those of runs.
};

struct FolderLayout {
  SplitFolder train;
  SplitFolder test;
};

// With no folder called after a split, `root` is the training split. val/ is preferred to test/,
// which often has no labels. `out` is where a run is about to go, or "".
FolderLayout find_folder_layout(std::string root, const std::string& out);

// Only those that are called after a split, with or without class folders in them.
FolderLayout find_split_folders(const std::string& root, const std::string& out);

// At any depth. It is also true of a folder that cannot be searched.
bool holds_images(const std::string& folder);
// Whether a folder's name is like masks or annotations.
bool holds_annotations(const std::string& name);

// Folders such as images/ and annotations/ are not classes. The message that says so, or "".
std::string sign_of_label_files(const SplitFolder& split);

// The rest throw InputError for layouts that look like class folders, but whose scores would mean
// nothing.

// A folder named runs that holds both runs and images may be a class, or may be ours.
void require_runs_to_be_apart(const SplitFolder& split);

// By way of links, one folder may stand for two of `classes`, or for a class in both splits.
void require_distinct_folders(const FolderLayout& layout, const std::vector<std::string>& classes);

}  // namespace coppice::data
