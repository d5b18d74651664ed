#pragma once

#include <string>
#include <utility>
#include <vector>

#include "data/formats/label_table.h"

namespace coppice::data {

// Finds the files that a table names. A name may lack its extension, its folders, or the leading
// zeros of a number, and a path may begin on another machine.
class ImageFinder {
 public:
  // Relative to the data's folder.
  explicit ImageFinder(std::vector<std::string> paths);

  const std::vector<std::string>& paths() const { return paths_; }
  bool has(const std::string& name) const { return !matches(name, 1).empty(); }

  // The path for each row. Names without a folder are sought in one kind of folder alone, first in
  // those called after `split`: train/ and test/ often both have a 1.png. Throws InputError for a
  // row with no image there, or with several.
  std::vector<std::string> locate(const LabelTable& table, SplitName split) const;

 private:
  std::vector<size_t> matches(std::string name, size_t most) const;

  std::vector<std::string> paths_;
  std::vector<std::pair<std::string, size_t>> keys_;  // Sorted, with their places in `paths_`.
};

// What the first of its folders that is called after a split says.
SplitName split_of_path(const std::string& path);

}  // namespace coppice::data
