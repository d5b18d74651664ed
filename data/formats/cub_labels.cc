#include "data/formats/cub_labels.h"

#include <filesystem>
#include <map>

#include "base/file.h"
#include "base/text.h"
#include "data/formats/table_rows.h"

namespace coppice::data {
namespace {

namespace fs = std::filesystem;

std::map<std::string, std::string> values_by_id(const std::string& path) {
  const std::string text = read_table_text(path);
  TableRows rows(path, text, ' ');
  std::map<std::string, std::string> values;
  while (const std::optional<TableRow> row = rows.next()) {
    if (row->cells.size() > 1 &&
        values.emplace(row->cells[0], join({row->cells.begin() + 1, row->cells.end()}, " ")).second)
      continue;
    refuse_fmt("{}:{}: is not a new id, a space and a value. Copy the file again.", path,
               row->line);
  }
  return values;
}

}  // namespace

bool is_cub_list(const std::string& path) {
  return fs::path(path).filename() == "image_class_labels.txt" &&
         is_there(fs::path(path).replace_filename("images.txt"));
}

LabelTable read_cub_list(const std::string& path) {
  const std::string splits_path = fs::path(path).replace_filename("train_test_split.txt");
  auto labels = values_by_id(path);
  auto splits = values_by_id(splits_path);
  // Its lines are the ones to look at if an image is missing.
  LabelTable table{fs::path(path).replace_filename("images.txt")};
  const std::string text = read_table_text(table.path);
  TableRows rows(table.path, text, ' ');
  while (const std::optional<TableRow> row = rows.next()) {
    const std::string& id = row->cells[0];
    if (!labels.contains(id) || (splits[id] != "0" && splits[id] != "1")) {
      refuse_fmt("{}:{}: the id {} needs a label in {}, and a 0 or 1 in {}. Copy the files again.",
                 table.path, row->line, id, path, splits_path);
    }
    table.rows.push_back({row->line, join({row->cells.begin() + 1, row->cells.end()}, " "),
                          plain_number(labels[id]),
                          splits[id] == "1" ? SplitName::kTrain : SplitName::kTest});
  }
  return table;
}

}  // namespace coppice::data
