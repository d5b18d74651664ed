#pragma once

#include <cstdint>
#include <string>

namespace coppice::app {

// A text file as UTF-8 with plain newlines. It may be saved as UTF-8 or UTF-16, with or without a
// byte order mark, or as Windows-1252, and with any system's line ends.
std::string read_text_file(const std::string& path, int64_t max_bytes);

bool is_utf8(const std::string& bytes);

// Blanks what comes with text that is copied from a web page: Markdown's fences, and no-break
// spaces outside quotes. Lines keep their numbers.
std::string without_paste_marks(const std::string& text);

}  // namespace coppice::app
