#include "data/formats/folder_checks.h"

#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <map>
#include <set>
#include <span>

#include "base/text.h"
#include "data/formats/folder_listing.h"

namespace coppice::data {
namespace {

constexpr auto kImageFolders =
    std::to_array<std::string_view>({"images", "image", "imgs", "img", "jpegimages"});
constexpr auto kImageWords = std::to_array<std::string_view>({"image", "img"});
constexpr auto kAnnotationWords = std::to_array<std::string_view>(
    {"annot", "label", "mask", "segmentation", "trimap", "groundtruth", "ground_truth"});
constexpr auto kLabelEndings =
    std::to_array<std::string_view>({".txt", ".csv", ".tsv", ".json", ".jsonl", ".xml", ".mat"});
constexpr auto kNoteWords = std::to_array<std::string_view>({"readme", "licen", "copying"});

bool has_any(std::span<const std::string_view> words, const std::string& name) {
  const std::string lower = lower_case(name);
  return std::ranges::any_of(words, [&](auto word) { return lower.find(word) != lower.npos; });
}

void add_label_files(const std::string& folder, std::vector<std::string>& paths) {
  for (const std::string& name : list_files(folder)) {
    const auto ends_it = [&](auto ending) { return lower_case(name).ends_with(ending); };
    if (std::ranges::any_of(kLabelEndings, ends_it) && !has_any(kNoteWords, name)) {
      paths.push_back(fmt::format("{}/{}", folder, name));
    }
  }
}

[[noreturn]] void refuse_labels_in(std::vector<std::string> paths, const std::string& images) {
  constexpr size_t kMostNamed = 4;
  const char* more = paths.size() > kMostNamed ? " and others" : "";
  paths.resize(std::min(paths.size(), kMostNamed));
  refuse_fmt(
      "{}: is not a class: the labels seem to be in {}{}, which Coppice does not read. Give --data "
      "a folder that holds a folder of images for each class. If these folders are the classes, "
      "list them with --classes.",
      images, join(paths, ", "), more);
}

}  // namespace

void require_folders_to_be_classes(const SplitFolder& split) {
  const auto path_of = [&](const std::string& name) {
    return fmt::format("{}/{}", split.path, name);
  };
  // Both words in one name, as in mask_images, describe a class.
  const auto holds_annotations = [](const std::string& name) {
    return has_any(kAnnotationWords, name) && !has_any(kImageWords, name);
  };
  const auto annotations = std::ranges::find_if(split.classes, holds_annotations);
  const bool has_annotations = annotations != split.classes.end();
  const auto images = std::ranges::find_if(split.classes, [&](const std::string& name) {
    return std::ranges::count(kImageFolders, lower_case(name)) > 0 ||
           (has_annotations && has_any(kImageWords, name) && !has_any(kAnnotationWords, name));
  });
  if (images == split.classes.end()) return;
  std::vector<std::string> paths;
  add_label_files(split.path, paths);
  for (const std::string& name : split.classes) {
    if (name != *images) add_label_files(path_of(name), paths);
  }
  if (paths.empty() && has_annotations) paths.push_back(path_of(*annotations));
  if (!paths.empty()) refuse_labels_in(std::move(paths), path_of(*images));
}

void require_runs_to_be_apart(const SplitFolder& split) {
  if (std::ranges::count(split.classes, "runs") == 0) return;
  const std::string folder = split.path + "/runs";
  for (const std::string& name : list_subfolders(folder)) {
    if (!is_run_folder(fmt::format("{}/{}", folder, name))) continue;
    refuse_fmt(
        "{}: holds both images and the run {}, so it may or may not be a class. Move the images or "
        "the runs out of it.",
        folder, name);
  }
}

void require_distinct_folders(const FolderLayout& layout, const std::vector<std::string>& classes) {
  std::map<std::pair<dev_t, ino_t>, std::string> seen;
  const auto visit = [&](const std::string& path) {
    struct stat status{};
    if (::stat(path.c_str(), &status) != 0) return;  // It is named when it is listed.
    const auto [first, is_new] = seen.emplace(std::pair(status.st_dev, status.st_ino), path);
    if (is_new) return;
    refuse_fmt(
        "{}: is the same folder as {}, so the scores would mean nothing. Remove the link. With no "
        "val/, a share of train/ is held out.",
        path, first->second);
  };
  const std::set<std::string> used(classes.begin(), classes.end());
  for (const SplitFolder* split : {&layout.train, &layout.test}) {
    if (split->exists()) visit(split->path);
    for (const std::string& name : split->classes) {
      if (used.contains(name)) visit(fmt::format("{}/{}", split->path, name));
    }
  }
}

}  // namespace coppice::data
