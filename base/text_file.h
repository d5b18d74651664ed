#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace coppice {

// A UTF-8 file, with or without a byte order mark, and with any system's line ends made plain.
// Throws an InputError that names the first line in another encoding: a guess could misread it.
std::string read_text_file(const std::string& path, int64_t max_bytes);

bool is_utf8(const std::string& bytes);

// One row of a CSV file, without the quotes and spaces around each cell.
std::vector<std::string> trimmed_cells(const std::string& line, char separator);

}  // namespace coppice
