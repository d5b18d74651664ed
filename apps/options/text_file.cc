#include "apps/options/text_file.h"

#include <iconv.h>

#include <optional>
#include <vector>

#include "base/error.h"
#include "base/file.h"
#include "base/split.h"

namespace coppice::app {
namespace {

std::optional<std::string> to_utf8(std::string bytes, const char* encoding) {
  std::string text(3 * bytes.size(), '\0');  // No byte becomes more than three.
  iconv_t converter = iconv_open("UTF-8", encoding);
  if (reinterpret_cast<intptr_t>(converter) == -1) return std::nullopt;
  char* input = bytes.data();
  char* output = text.data();
  size_t unread = bytes.size();
  size_t room = text.size();
  iconv(converter, &input, &unread, &output, &room);
  iconv_close(converter);
  if (unread > 0) return std::nullopt;
  text.resize(text.size() - room);
  return text;
}

// Without a mark, UTF-16 shows in the zero half of its first, ASCII, character.
std::vector<const char*> likely_encodings(const std::string& bytes) {
  if (bytes.size() >= 2) {
    if (bytes.starts_with("\xff\xfe") || bytes[1] == '\0') return {"UTF-16LE"};
    if (bytes.starts_with("\xfe\xff") || bytes[0] == '\0') return {"UTF-16BE"};
  }
  return {"UTF-8", "WINDOWS-1252"};
}

std::string tidied(std::string_view text) {
  if (text.starts_with("\xef\xbb\xbf")) text.remove_prefix(3);
  std::string tidy;
  for (size_t i = 0; i < text.size(); ++i) {
    if (text.substr(i, 2) != "\r\n") tidy += text[i] == '\r' ? '\n' : text[i];
  }
  return tidy;
}

std::string with_plain_spaces(std::string_view line) {
  std::string plain;
  char quote = 0;
  for (size_t i = 0; i < line.size(); ++i) {
    if (quote == 0 && line.substr(i, 2) == "\xc2\xa0") {
      plain += ' ';
      ++i;
      continue;
    }
    plain += line[i];
    if (quote == 0 && (line[i] == '"' || line[i] == '\'')) {
      quote = line[i];
    } else if (quote == '"' && line[i] == '\\') {
      plain += line.substr(++i, 1);
    } else if (line[i] == quote) {
      quote = 0;
    }
  }
  return plain;
}

}  // namespace

bool is_utf8(const std::string& bytes) { return to_utf8(bytes, "UTF-8").has_value(); }

std::string without_paste_marks(const std::string& text) {
  std::vector<std::string> lines = split(text, '\n');
  for (std::string& line : lines) line = line.starts_with("```") ? "" : with_plain_spaces(line);
  return join(lines, "\n");
}

std::string read_text_file(const std::string& path, int64_t max_bytes) {
  const std::string bytes = read_file(path, max_bytes);
  for (const char* encoding : likely_encodings(bytes)) {
    if (const auto text = to_utf8(bytes, encoding)) return tidied(*text);
  }
  refuse_input(path, ": is not text. Check the path, or save the file as UTF-8.");
}

}  // namespace coppice::app
