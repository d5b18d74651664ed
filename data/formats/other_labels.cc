#include "data/formats/other_labels.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <map>
#include <set>

#include "base/file.h"
#include "base/strings.h"
#include "base/text.h"
#include "data/formats/folder_listing.h"
#include "data/formats/label_table.h"
#include "data/formats/other_formats.h"
#include "data/formats/table_folder.h"

namespace coppice::data {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kGlancedBytes = 64 << 10;
constexpr auto kPartWords =
    std::to_array<std::string_view>({"part", "image", "img", "batch", "chunk", "shard"});

bool is_a_part(const std::string& folder) {
  return has_any(kPartWords, folder) && folder.find_first_of("0123456789") != folder.npos;
}

// By its first cells, whatever its encoding and separator: it speaks of labels and of these images,
// and not of their folders as classes.
bool seems_to_relabel(const std::string& table, const ImageSplits& folders) {
  if (::access(table.c_str(), R_OK) != 0) return false;
  std::string text = lower_case(open_file(table, INT64_MAX).read(0, kGlancedBytes));
  std::erase(text, '\0');
  std::ranges::replace_if(
      text,
      [](char letter) { return std::string_view(",;|\t\r\"").find(letter) != std::string::npos; },
      '\n');
  const auto stem_of = [](const std::string& path) { return fs::path(path).stem().native(); };
  std::set<std::string> stems;
  for (const std::string& cell : split(text, '\n')) stems.insert(stem_of(cell));
  const auto is_named = [&](const std::string& path) {
    return stems.contains(stem_of(lower_case(path)));
  };
  if (std::ranges::any_of(folders.class_names, is_named) ||
      std::ranges::none_of(stems, is_label_heading))
    return false;
  for (int64_t i = 0; i < folders.train->size(); ++i) {
    if (is_named(folders.train->name(i))) return true;
  }
  return false;
}

[[noreturn]] void refuse_unread(const std::string& path, const std::string& fault) {
  refuse_fmt(
      "{}\nThat file may have the labels of {}. If its folders are the classes, list them with "
      "--classes.",
      fault, path);
}

}  // namespace

void require_no_other_labels(const std::string& path, const ImageSplits& folders,
                             const DataRequest& request) {
  const bool are_parts = std::ranges::all_of(folders.class_names, is_a_part);
  std::optional<ImageSplits> table;
  try {
    table = open_table_folder(path, request);
  } catch (const InputError& error) {
    const auto relabels = [&](const std::string& file) { return seems_to_relabel(file, folders); };
    if (are_parts || std::ranges::any_of(find_tables(path), relabels))
      refuse_unread(path, error.what());
  }
  if (!table) {
    const std::string advice = are_parts ? advice_on_folder(path) : "";
    if (!advice.empty()) refuse_unread(path, advice);
    return;
  }
  const auto file_of = [](const ImageSource& images, int64_t index) {
    return fs::path(images.name(index)).lexically_normal().native();
  };
  std::map<std::string, int64_t> folder_of;
  for (int64_t i = 0; i < folders.train->size(); ++i)
    folder_of[file_of(*folders.train, i)] = folders.train->label(i);
  std::set<std::pair<int64_t, int64_t>> pairs;
  for (const auto& split : {table->train, table->test}) {
    for (int64_t i = 0; i < split->size(); ++i) {
      if (const auto found = folder_of.find(file_of(*split, i)); found != folder_of.end())
        pairs.emplace(found->second, split->label(i));
    }
  }
  if (std::ssize(pairs) <= std::max(folders.classes, table->classes)) return;
  refuse_fmt(
      "{}: its folders and {} sort the images into different classes. Give --data that table, or "
      "list the folders with --classes.",
      path, table->description);
}

}  // namespace coppice::data
