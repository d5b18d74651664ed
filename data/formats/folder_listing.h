#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

// The lists pass over hidden names. They follow links, and throw InputError for a folder that
// cannot be read.
namespace coppice::data {

// What a file or folder is called after: trainLabels.csv, LOC_val_solution.csv, test_images.
enum class SplitName { kNone, kTrain, kTrainVal, kVal, kTest };

SplitName split_name_in(std::string_view name);

// In lower case, and without the dot.
std::string extension_of(std::string_view name);
bool has_image_extension(std::string_view name);
bool is_among(std::span<const std::string_view> names, std::string_view name);
// Whether one of the words is a part of `name`, in any case.
bool has_any(std::span<const std::string_view> words, const std::string& name);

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
// folders are passed over, as is the subfolder `skipped`.
std::vector<std::string> list_images(const std::string& folder, const std::string& skipped = "");

}  // namespace coppice::data
