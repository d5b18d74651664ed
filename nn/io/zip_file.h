#pragma once

#include <map>
#include <string>

#include "base/file.h"

// Zip files whose records are not compressed, through libzip.
namespace coppice::nn {

// The records by name. The file stays open for as long as one lives. Throws InputError, now or from
// a read, if the file is damaged or a record is compressed. Reading a whole record checks its CRC.
std::map<std::string, ByteSource> open_zip(const std::string& path);

// The bytes depend only on the records.
std::string zip_of(const std::map<std::string, std::string>& records);

}  // namespace coppice::nn
