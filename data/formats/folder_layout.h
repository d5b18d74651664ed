#pragma once

#include <string>
#include <vector>

namespace coppice::data {

struct SplitFolder {
  bool exists() const { return !classes.empty(); }

  std::string path;
  std::vector<std::string> classes;  // Its subfolders, sorted.
};

struct FolderLayout {
  SplitFolder train;
  SplitFolder test;
};

// At least one of the two exists, or it throws InputError. val/ is preferred to test/, which often
// has no labels.
FolderLayout find_folder_layout(std::string root);

}  // namespace coppice::data
