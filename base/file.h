#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace coppice {

// The whole of a regular file. Throws InputError if it is missing, unreadable or over the limit.
std::string read_file(const std::string& path, int64_t max_bytes);

// Writes, syncs and renames, so that a reader or a crash finds the old file or the new, whole.
void replace_file(const std::string& path, std::string_view content);

// Creates the file if need be.
void append_to_file(const std::string& path, std::string_view content);

}  // namespace coppice
