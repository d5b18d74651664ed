#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "data/formats/folder_listing.h"

namespace coppice::data {

struct LabelRow {
  int64_t line = 0;
  std::string image;
  std::string label;
  SplitName split = SplitName::kNone;  // From a column such as `split` or `is_valid`.
};

struct LabelTable {
  std::string path;
  std::string label_column;    // Its heading, simplified, if it has one.
  std::vector<LabelRow> rows;  // None if it names no images, or gives them no labels.
};

using NamesImage = std::function<bool(const std::string& cell)>;

// A row for each image, with commas, semicolons, tabs or spaces between its cells. The column of
// images is known by its cells, and that of labels by its heading or by being the only other. A
// test table is given the training table's `label_column`, so that none of its others is taken for
// it. Throws InputError, with the line, for whatever could be read in two ways.
LabelTable parse_label_table(const std::string& path, std::string_view text,
                             const NamesImage& names_image, const std::string& label_column = "");

// Such as `label`, `Class_ID` or `dx`.
bool is_label_heading(const std::string& heading);

[[noreturn]] void refuse_missing_image(const std::string& path, int64_t line,
                                       const std::string& image);

}  // namespace coppice::data
