#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace coppice::data {

inline constexpr int64_t kMaxTableBytes = 128 << 20;
inline constexpr int64_t kMaxTableLines = 1 << 22;
inline constexpr int64_t kMaxRowBytes = 64 << 10;

// As read_text_file() gives it. Throws InputError for a table past a limit.
std::string read_table_text(const std::string& path);

struct TableRow {
  // Empty past the last.
  std::string cell(size_t column) const { return column < cells.size() ? cells[column] : ""; }

  int64_t line = 0;
  std::vector<std::string> cells;  // Trimmed, and without the empty ones at the end.
};

// The rows of a table as spreadsheets and scripts write it. Blank ones are passed over.
class TableRows {
 public:
  // `path` is for messages. A space for `separator` stands for any number of them.
  TableRows(const std::string& path, std::string_view text, char separator)
      : path_(path), unread_(text), separator_(separator) {}

  // Throws InputError for a row past the limit.
  std::optional<TableRow> next();

 private:
  std::string take_record();

  const std::string& path_;
  std::string_view unread_;
  char separator_;
  int64_t line_ = 0;
};

// "7" for 007, 7.0 and 7,0, which are one number to a spreadsheet. Other text stays as it is.
std::string plain_number(const std::string& cell);

// Of any cell that is a finite number, with a decimal point or comma.
std::optional<double> number_in(std::string cell);
inline bool is_number(const std::string& cell) { return number_in(cell).has_value(); }

}  // namespace coppice::data
