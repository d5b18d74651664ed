#include "data/formats/image_finder.h"

#include <algorithm>
#include <filesystem>

#include "base/strings.h"
#include "base/text.h"
#include "data/formats/folder_layout.h"
#include "data/formats/folder_listing.h"
#include "data/formats/spellings.h"
#include "data/formats/table_rows.h"

namespace coppice::data {
namespace {

// More files than this of one name are ambiguous, wherever they lie.
constexpr size_t kMostNamesakes = 64;
constexpr int64_t kMostFolders = 64;

std::string stem_of(const std::string& path) {
  const std::string name = path.substr(path.rfind('/') + 1);
  return has_image_extension(name) ? name.substr(0, name.rfind('.')) : name;
}

// "7/cats/train/" for train/cats/007.jpg: paths that end alike have keys that start alike.
std::string key_of(const std::string& path) {
  std::string key = plain_number(stem_of(path)) + '/';
  const std::vector<std::string> parts = split(path, '/');
  for (auto part = parts.rbegin() + 1; part != parts.rend(); ++part) {
    if (!part->empty() && *part != ".") key += *part + '/';
  }
  return composed(key);
}

// The lower, the likelier it is that a table of `split` means this file.
int distance_of(const std::string& path, SplitName split) {
  const SplitName found = split_of_path(path);
  const int distance = found == split ? 0 : 1 + static_cast<int>(found);
  return holds_annotations(std::filesystem::path(path).parent_path()) ? distance + 8 : distance;
}

}  // namespace

SplitName split_of_path(const std::string& path) {
  for (const std::filesystem::path& folder : std::filesystem::path(path).parent_path()) {
    if (const SplitName name = split_name_in(folder.native()); name != SplitName::kNone)
      return name;
  }
  return SplitName::kNone;
}

ImageFinder::ImageFinder(std::vector<std::string> paths) : paths_(std::move(paths)) {
  for (size_t i = 0; i < paths_.size(); ++i) keys_.emplace_back(key_of(paths_[i]), i);
  std::ranges::sort(keys_);
}

std::vector<size_t> ImageFinder::matches(std::string name, size_t most) const {
  std::ranges::replace(name, '\\', '/');
  if (name.empty() || std::ranges::count(name, '/') > kMostFolders) return {};
  const std::string extension = has_image_extension(name) ? extension_of(name) : "";
  std::vector<size_t> found;
  // A path that fits no file loses its first folders, and must then be the whole of a file's.
  std::string key = key_of(name);
  for (bool is_cut = false; found.empty() && key.size() > 1; is_cut = true) {
    for (auto at = std::ranges::lower_bound(keys_, std::pair(key, size_t{0}));
         at != keys_.end() && found.size() < most &&
         (is_cut ? at->first == key : at->first.starts_with(key));
         ++at) {
      if (extension.empty() || extension == extension_of(paths_[at->second]))
        found.push_back(at->second);
    }
    key.erase(key.rfind('/', key.size() - 2) + 1);
  }
  return found;
}

std::vector<std::string> ImageFinder::locate(const LabelTable& table, SplitName split) const {
  std::vector<std::string> located;
  std::pair<int, std::string> first_bare;  // The distance and the path.
  for (const LabelRow& row : table.rows) {
    std::vector<size_t> found = matches(row.image, kMostNamesakes);
    if (found.empty()) refuse_missing_image(table.path, row.line, row.image);
    const auto rank = [&](size_t i) {
      return std::pair(distance_of(paths_[i], split), stem_of(paths_[i]) != stem_of(row.image));
    };
    std::ranges::stable_sort(found, {}, rank);
    const std::string& path = paths_[found[0]];
    if (found.size() == kMostNamesakes || (found.size() > 1 && rank(found[0]) == rank(found[1]))) {
      refuse_fmt("{}:{}: '{}' may be {} or {}. Write the whole path in the table.", table.path,
                 row.line, row.image, path, paths_[found[1]]);
    }
    located.push_back(path);
    if (row.image.find_first_of("/\\") != row.image.npos) continue;
    if (first_bare.second.empty()) first_bare = {rank(found[0]).first, path};
    if (rank(found[0]).first == first_bare.first) continue;
    refuse_fmt(
        "{}:{}: names {}, and an earlier row {}, in a folder of another kind. Add the image that "
        "is "
        "missing, or a column 'split'.",
        table.path, row.line, path, first_bare.second);
  }
  return located;
}

}  // namespace coppice::data
