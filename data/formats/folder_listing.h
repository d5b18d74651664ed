#pragma once

#include <string>
#include <vector>

// Both functions pass over hidden names and the folders that systems leave, such as __MACOSX. They
// follow links, and throw InputError for a folder that cannot be read.
namespace coppice::data {

// Names, sorted as Python sorts them.
std::vector<std::string> list_subfolders(const std::string& folder);

// Paths relative to `folder`, at any depth, in the order of torchvision's ImageFolder. A file
// counts if its extension is that of some image format, or else if it starts as a JPEG or PNG file
// does.
std::vector<std::string> list_images(const std::string& folder);

std::string lower_case(std::string text);

}  // namespace coppice::data
