#include "apps/report/table_reader.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <filesystem>
#include <optional>

#include "apps/options/settings.h"
#include "apps/options/text_file.h"
#include "apps/output/csv.h"
#include "base/split.h"
#include "base/text.h"

namespace coppice::app {
namespace {

constexpr const char* kRemedy = ". Restore the file as the run wrote it.";

std::vector<std::string> trimmed_cells(const std::string& line, char separator) {
  std::vector<std::string> cells = csv_cells(line, separator);
  for (std::string& cell : cells) {
    cell.erase(cell.find_last_not_of(' ') + 1).erase(0, cell.find_first_not_of(' '));
  }
  return cells;
}

// A comma is taken for a decimal one. count() refuses what could be either.
std::optional<double> figure_in(std::string digits) {
  std::ranges::replace(digits, ',', '.');
  double value = 0;
  const char* end = digits.data() + digits.size();
  const auto [stop, error] = std::from_chars(digits.data(), end, value);
  if (error != std::errc() || stop != end) return {};
  return value;
}

}  // namespace

const std::string& TableRow::text(const std::string& column) const {
  if (!has(column)) refuse_fmt("{}: has no '{}'{}", where_, column, kRemedy);
  return cells_.at(column);
}

void TableRow::refuse_figure(const std::string& column) const {
  refuse_fmt("{}: '{}' is no figure for {}{}", where_, text(column), column, kRemedy);
}

double TableRow::number(const std::string& column) const {
  const std::optional<double> value = figure_in(text(column));
  if (!value || !(*value >= 0 && *value < 1e15)) refuse_figure(column);
  return *value;
}

double TableRow::loss(const std::string& column) const {
  const std::optional<double> value = figure_in(text(column));
  if (!value) refuse_figure(column);
  return *value;
}

int64_t TableRow::count(const std::string& column) const {
  const std::string& digits = text(column);
  const double value = number(column);
  const bool may_mark_thousands =
      digits.size() > 4 && digits.find_first_of(".,") == digits.size() - 4;
  if (may_mark_thousands || value != std::floor(value)) {
    refuse_fmt("{}: '{}' is no plain count for {}{}", where_, digits, column, kRemedy);
  }
  return std::llround(value);
}

std::vector<TableRow> read_table(const std::string& path, const std::string& first_column) {
  if (std::error_code error; !std::filesystem::exists(path, error)) return {};
  std::vector<std::string> columns;
  char separator = ',';
  std::vector<TableRow> rows;
  int64_t line_number = 0;
  for (const std::string& line : split(read_text_file(path, kMaxTableBytes), '\n')) {
    ++line_number;
    if (line.find_first_not_of(",;\t\" ") == line.npos) continue;
    if (!columns.empty()) {
      const std::vector<std::string> cells = trimmed_cells(line, separator);
      if (cells[0] == "Total") continue;  // A spreadsheet's.
      std::map<std::string, std::string> named;
      for (size_t i = 0; i < std::min(cells.size(), columns.size()); ++i)
        named[columns[i]] = cells[i];
      rows.emplace_back(std::move(named), fmt::format("{}:{}", path, line_number));
      continue;
    }
    for (const char candidate : {',', ';', '\t'}) {
      const std::vector<std::string> cells = trimmed_cells(lower_case(line), candidate);
      if (cells.size() < 2 || std::ranges::count(cells, first_column) == 0) continue;
      columns = cells;
      separator = candidate;
    }
  }
  if (columns.empty()) refuse_fmt("{}: has no heading with '{}'{}", path, first_column, kRemedy);
  return rows;
}

}  // namespace coppice::app
