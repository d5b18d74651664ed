#include "base/text_file.h"

#include <iconv.h>

#include <algorithm>

#include "base/file.h"
#include "base/text.h"

namespace coppice {
namespace {

// How many bytes from the start are UTF-8.
size_t utf8_length(std::string bytes) {
  std::string copy = bytes;
  char* input = bytes.data();
  char* output = copy.data();
  size_t unread = bytes.size();
  size_t room = copy.size();
  iconv_t converter = iconv_open("UTF-8", "UTF-8");
  iconv(converter, &input, &unread, &output, &room);
  iconv_close(converter);
  return bytes.size() - unread;
}

}  // namespace

bool is_utf8(const std::string& bytes) { return utf8_length(bytes) == bytes.size(); }

std::string read_text_file(const std::string& path, int64_t max_bytes) {
  std::string text = read_file(path, max_bytes);
  size_t kept = 0;
  for (size_t i = text.starts_with("\xef\xbb\xbf") ? 3 : 0; i < text.size(); ++i) {
    if (text[i] != '\r' || text[i + 1] != '\n') text[kept++] = text[i] == '\r' ? '\n' : text[i];
  }
  text.resize(kept);
  // UTF-16 with no mark is full of zeros.
  const std::string_view good =
      std::string_view(text).substr(0, std::min(utf8_length(text), text.find('\0')));
  if (good.size() == text.size()) return text;
  const bool is_utf16 = text.starts_with("\xff\xfe") || text.starts_with("\xfe\xff");
  refuse_fmt("{}:{}: is not UTF-8 text{}. Check the path, or save the file as UTF-8.", path,
             std::ranges::count(good, '\n') + 1, is_utf16 ? ", but UTF-16" : "");
}

std::vector<std::string> trimmed_cells(const std::string& line, char separator) {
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
  for (std::string& cell : cells) {
    // Web pages leave no-break spaces, and DOS a mark at the end.
    for (size_t at = 0; (at = cell.find("\xc2\xa0", at)) != cell.npos;) cell.replace(at, 2, " ");
    cell.erase(cell.find_last_not_of(" \t\x1a") + 1);
    cell.erase(0, cell.find_first_not_of(" \t"));
  }
  return cells;
}

}  // namespace coppice
