#pragma once

#include <string>
#include <string_view>
#include <vector>

// The lists pass over hidden names. They follow links, and throw InputError for a folder that
// cannot be read.
namespace coppice::data {

// Also true of the folders that systems leave, such as __MACOSX.
bool is_hidden(std::string_view name);
// Whether its extension is that of some image format, or else it starts as a JPEG or PNG file does.
bool is_image(const std::string& folder, const std::string& name);
// Whether a run or an experiment of Coppice has begun in it.
bool is_run_folder(const std::string& folder);

// Names, sorted as Python sorts them.
std::vector<std::string> list_subfolders(const std::string& folder);
std::vector<std::string> list_files(const std::string& folder);

// Paths relative to `folder`, at any depth, in the order of torchvision's ImageFolder. Run
// folders are passed over.
std::vector<std::string> list_images(const std::string& folder);

std::string lower_case(std::string text);

}  // namespace coppice::data
