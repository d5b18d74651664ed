#pragma once

#include <string>

namespace coppice::data {

// For a file of a kind that is well known and not read: what it is, and the way in. Otherwise "".
std::string advice_on_file(const std::string& path);

// The same, for the first such file in a folder or just below it. Beside images, only files that
// may hold their labels count.
std::string advice_on_folder(const std::string& folder);

}  // namespace coppice::data
