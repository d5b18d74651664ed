#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "base/error.h"

namespace coppice {

// A full disk, or any other failure to write. The file is as it was before the call.
class WriteError : public Error {
 public:
  using Error::Error;
};

// The whole of a regular file. Throws InputError if it is missing, unreadable or over the limit.
std::string read_file(const std::string& path, int64_t max_bytes);

// Writes, syncs and renames, so that a reader or a crash finds the old file or the new, whole.
void replace_file(const std::string& path, std::string_view content);

// Creates the file if need be.
void append_to_file(const std::string& path, std::string_view content);

// Makes what was appended durable, and returns the file's size. A missing file has none.
int64_t sync_file(const std::string& path);

// Durably, unless it exists. Its parent must.
void make_folder(const std::string& path);

}  // namespace coppice
