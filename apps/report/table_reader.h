#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace coppice::app {

inline constexpr int64_t kMaxTableBytes = 16 << 20;

// A row of a CSV file. Its getters throw an InputError that names the file and the line.
class TableRow {
 public:
  TableRow(std::map<std::string, std::string> cells, std::string where)
      : cells_(std::move(cells)), where_(std::move(where)) {}

  bool has(const std::string& column) const { return cells_.contains(column); }
  const std::string& text(const std::string& column) const;
  double number(const std::string& column) const;
  // A diverged run's may be of any size, infinite or NaN.
  double loss(const std::string& column) const;
  int64_t count(const std::string& column) const;

 private:
  [[noreturn]] void refuse_figure(const std::string& column) const;

  std::map<std::string, std::string> cells_;
  std::string where_;
};

// The rows below the heading that names `first_column`, or none if the file is missing. It may have
// been saved by a spreadsheet, with semicolons or tabs.
std::vector<TableRow> read_table(const std::string& path, const std::string& first_column);

}  // namespace coppice::app
