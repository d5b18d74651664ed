#pragma once

#include <string>
#include <vector>

namespace coppice::data {

struct SplitFolder {
  bool exists() const { return !classes.empty(); }

  std::string path;
  std::vector<std::string> classes;  // Its subfolders, sorted, without those of runs.
};

struct FolderLayout {
  SplitFolder train;
  SplitFolder test;
};

// At least one of the two exists, or it throws InputError. val/ is preferred to test/, which often
// has no labels. `out` is where a run is about to go, or "".
FolderLayout find_folder_layout(std::string root, const std::string& out);

}  // namespace coppice::data
