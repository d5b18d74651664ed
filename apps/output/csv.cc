#include "apps/output/csv.h"

#include "base/split.h"
#include "base/text.h"

namespace coppice::app {

std::string csv_text(std::string text, const char* guard) {
  if (text.find_first_of("=+-@\t\r") == 0) text.insert(0, guard);
  if (text.find_first_of(",\"\r\n") == std::string::npos) return text;
  return fmt::format(R"("{}")", join(split(text, '"'), "\"\""));
}

std::vector<std::string> csv_cells(const std::string& line, char separator) {
  std::vector<std::string> cells(1);
  bool is_quoted = false;
  for (size_t i = 0; i < line.size(); ++i) {
    if (line[i] == '"') {
      if (!is_quoted && i > 0 && line[i - 1] == '"') cells.back() += '"';
      is_quoted = !is_quoted;
    } else if (line[i] == separator && !is_quoted) {
      cells.emplace_back();
    } else {
      cells.back() += line[i];
    }
  }
  return cells;
}

}  // namespace coppice::app
