#include "data/formats/idx_folder.h"

#include <algorithm>
#include <array>
#include <filesystem>
#include <map>

#include "base/file.h"
#include "base/text.h"
#include "data/formats/folder_listing.h"
#include "data/formats/idx.h"

namespace coppice::data {
namespace {

namespace fs = std::filesystem;

// Of each of the four files, with the usual one first.
std::vector<std::string> spellings(size_t file) {
  const bool has_images = file % 2 == 0;
  std::vector<std::string> names;
  for (const char* split :
       file < 2 ? std::array{"train", "training"} : std::array{"t10k", "test"}) {
    for (const char* format : {has_images ? "idx3-ubyte" : "idx1-ubyte", "idx2-int"}) {
      for (const char* separator : {"-", "."}) {
        for (const char* ending : {"", ".gz"}) {
          names.push_back(fmt::format("{}-{}{}{}{}", split, has_images ? "images" : "labels",
                                      separator, format, ending));
        }
      }
    }
  }
  return names;
}

// What the names of a set's files start with: "" for MNIST's own.
std::optional<std::string> prefix_of(const std::string& name) {
  if (name.find("idx") == name.npos) return std::nullopt;
  for (size_t file = 0; file < 4; ++file) {
    for (const std::string& ending : spellings(file)) {
      if (name.ends_with(ending)) return name.substr(0, name.size() - ending.size());
    }
  }
  return std::nullopt;
}

std::string find_file(const std::string& start, size_t file) {
  for (const std::string& name : spellings(file)) {
    // Some archives unpack a folder with a file's name beside the file itself.
    if (is_there(start + name) && !fs::is_directory(start + name)) return start + name;
  }
  return "";
}

// `start` is a folder and a prefix.
ImageSplits read_set(const std::string& start, const std::string& folder) {
  // All four are found before any is read, so that a missing one is reported at once.
  std::array<std::string, 4> paths;
  for (size_t file = 0; file < 4; ++file) {
    paths[file] = find_file(start, file);
    if (!paths[file].empty()) continue;
    refuse_fmt(
        "{}{}: is missing, with or without .gz. Give --data a folder that holds "
        "train-images-idx3-ubyte, train-labels-idx1-ubyte, t10k-images-idx3-ubyte and "
        "t10k-labels-idx1-ubyte, or their like.",
        start, spellings(file)[0]);
  }
  const auto read = [&](size_t file) {
    return parse_idx(paths[file], read_file(paths[file], kMaxIdxBytes));
  };
  IdxSplit train{read(0), read(1)};
  ImageSplits splits = make_idx_splits(std::move(train), {read(2), read(3)});
  splits.description = "IDX files in " + folder;
  if (const std::string prefix = fs::path(start).filename(); !prefix.empty()) {
    splits.description += fmt::format(
        " ({}*{})", prefix, prefix.starts_with("emnist") ? ", transposed as in torchvision" : "");
  }
  return splits;
}

}  // namespace

std::optional<ImageSplits> open_idx_folder(const std::string& folder) {
  std::map<std::string, std::string> homes;  // By prefix.
  for (const char* below : {"", "raw/", "gzip/"}) {
    const std::string home = fs::path(folder) / below;
    if (std::error_code error; !fs::is_directory(home, error)) continue;
    for (const std::string& name : list_files(home)) {
      const std::optional<std::string> prefix = prefix_of(name);
      if (prefix && (!homes.contains(*prefix) || find_file(homes[*prefix] + *prefix, 0).empty()))
        homes[*prefix] = home;
    }
  }
  if (homes.empty()) return std::nullopt;
  const std::string first = homes.begin()->second + homes.begin()->first;
  if (homes.size() == 1 || homes.contains("")) return read_set(first, folder);
  std::vector<std::string> names;
  for (const auto& [prefix, home] : homes) names.push_back(prefix + '*');
  refuse_fmt("{}: holds several sets of IDX files: {}. Give --data any file of one, such as {}.",
             folder, join(names, ", "), find_file(first, 0));
}

std::optional<ImageSplits> open_idx_set(const std::string& file) {
  const std::optional<std::string> prefix = prefix_of(fs::path(file).filename());
  if (!prefix) return std::nullopt;
  const std::string folder = fs::path(file).parent_path();
  return read_set(fs::path(file).replace_filename(*prefix), folder.empty() ? "." : folder);
}

}  // namespace coppice::data
