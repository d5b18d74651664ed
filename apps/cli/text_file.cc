#include "apps/cli/text_file.h"

#include <iconv.h>

#include <algorithm>

#include "base/file.h"
#include "base/text.h"

namespace coppice::app {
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
  const std::string bytes = read_file(path, max_bytes);
  std::string text;
  for (size_t i = bytes.starts_with("\xef\xbb\xbf") ? 3 : 0; i < bytes.size(); ++i) {
    if (bytes.compare(i, 2, "\r\n") != 0) text += bytes[i] == '\r' ? '\n' : bytes[i];
  }
  // UTF-16 with no mark is full of zeros.
  const std::string_view good =
      std::string_view(text).substr(0, std::min(utf8_length(text), text.find('\0')));
  if (good.size() == text.size()) return text;
  refuse_fmt("{}:{}: is not UTF-8 text. Check the path, or save the file as UTF-8.", path,
             std::ranges::count(good, '\n') + 1);
}

}  // namespace coppice::app
