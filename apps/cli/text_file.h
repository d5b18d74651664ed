#pragma once

#include <cstdint>
#include <string>

namespace coppice::app {

// A UTF-8 file, with or without a byte order mark, and with any system's line ends made plain.
// Throws an InputError that names the first line in another encoding: a guess could misread it.
std::string read_text_file(const std::string& path, int64_t max_bytes);

bool is_utf8(const std::string& bytes);

}  // namespace coppice::app
