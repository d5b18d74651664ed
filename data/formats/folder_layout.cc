#include "data/formats/folder_layout.h"

#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <map>
#include <set>
#include <span>

#include "base/file.h"
#include "base/strings.h"
#include "base/text.h"
#include "data/formats/folder_listing.h"
#include "data/formats/spellings.h"

namespace coppice::data {
namespace {

namespace fs = std::filesystem;

constexpr int kDeepestSearch = 6;
constexpr int kMostFilesSearched = 1000;  // In each folder.

bool is_same(const fs::path& a, const fs::path& b) {
  std::error_code error;
  return fs::equivalent(a, b, error);
}

// What a folder holds, at any depth. Each outweighs those before it.
enum class Contents { kNeither, kOutputs, kImages };

// It ends at the first image, so a class costs next to nothing. What cannot be searched counts as
// images, and is named when it is listed.
Contents contents_of(const fs::path& folder, int depth = 0) {
  if (is_run_folder(folder)) return Contents::kOutputs;
  std::error_code error;
  fs::directory_iterator entries(folder, error);
  if (error || depth > kDeepestSearch) return Contents::kImages;
  // A run that is refused leaves its lock. A report's plots lie in a folder of the page's name.
  const bool is_output = is_there(folder / "lock") || is_there(folder.native() + ".html");
  Contents found = is_output ? Contents::kOutputs : Contents::kNeither;
  int other_files = 0;
  for (const fs::directory_entry& entry : entries) {
    const std::string name = entry.path().filename();
    if (is_hidden(name)) continue;
    if (entry.is_directory(error)) {
      found = std::max(found, contents_of(entry, depth + 1));
    } else if (is_image(folder, name)) {
      found = Contents::kImages;
    } else {
      ++other_files;
    }
    if (found == Contents::kImages || other_files > kMostFilesSearched) break;
  }
  return found;
}

// `out` need not exist yet.
bool leads_to(const fs::path& folder, const std::string& out) {
  std::error_code error;
  for (fs::path path = fs::weakly_canonical(fs::absolute(out, error), error);
       path.has_relative_path(); path = path.parent_path()) {
    if (is_same(path, folder)) return true;
  }
  return false;
}

// Coppice's own runs and reports may lie inside a data set, and are no part of it. This gives the
// subfolders of `folder` without them, and without folders that hold only them. `out` is where a
// run is about to go, or "". Throws InputError if that holds images.
std::vector<std::string> list_data_folders(const std::string& folder, const std::string& out) {
  const bool is_itself_a_run = is_run_folder(folder);
  std::vector<std::string> kept;
  for (const std::string& name : list_subfolders(folder)) {
    const std::string path = fmt::format("{}/{}", folder, name);
    const Contents contents = contents_of(path);
    const bool holds_out = !out.empty() && leads_to(path, out);
    if (holds_out && is_there(out) && contents_of(out) == Contents::kImages) {
      refuse_fmt("--out {}: holds images of the data. Give the run a folder of its own.", out);
    }
    const bool is_for_runs = name == "runs" || holds_out || is_itself_a_run;
    if (contents == Contents::kImages || (contents == Contents::kNeither && !is_for_runs)) {
      kept.push_back(name);
    }
  }
  return kept;
}

constexpr auto kTrainNames = std::to_array<std::string_view>({"train", "training"});
constexpr auto kTestNames =
    std::to_array<std::string_view>({"val", "valid", "validation", "test", "testing"});

// What a data set puts around those names, as in seg_train or training_set. In lower case.
struct Affixes {
  std::string before;
  std::string after;
};

// The first of those names with class folders in it; failing that, the first without.
SplitFolder find_split(const SplitFolder& root, std::span<const std::string_view> names,
                       const std::string& out, const Affixes& affixes = {}) {
  SplitFolder flat;
  for (const std::string_view name : names) {
    for (const std::string& folder : root.classes) {
      if (lower_case(folder) != affixes.before + std::string(name) + affixes.after) continue;
      const std::string path = root.path + '/' + folder;
      SplitFolder split{path, list_data_folders(path, out)};
      if (split.exists()) return split;
      if (flat.path.empty()) flat = split;
    }
  }
  return flat;
}

// Longer names count only as a pair: train_station is a class, unless test_station is beside it.
FolderLayout find_splits(const SplitFolder& root, const std::string& out) {
  FolderLayout layout{find_split(root, kTrainNames, out), find_split(root, kTestNames, out)};
  if (!layout.train.path.empty() || !layout.test.path.empty()) return layout;
  for (const std::string& folder : root.classes) {
    const std::string name = lower_case(folder);
    const std::string_view word = name.find("training") == name.npos ? "train" : "training";
    const size_t at = name.find(word);
    if (at == name.npos) continue;
    const Affixes affixes{name.substr(0, at), name.substr(at + word.size())};
    const SplitFolder test = find_split(root, kTestNames, out, affixes);
    if (test.path.empty()) continue;
    if (!layout.train.path.empty()) {
      refuse_fmt(
          "{}: both {} and {} may be the training images. Rename one pair of folders to train and "
          "val.",
          root.path, layout.train.path, folder);
    }
    layout = {find_split(root, kTrainNames, out, affixes), test};
  }
  return layout;
}

constexpr auto kImageFolders =
    std::to_array<std::string_view>({"images", "image", "imgs", "img", "jpegimages"});
constexpr auto kImageWords = std::to_array<std::string_view>({"image", "img"});
constexpr auto kAnnotationWords = std::to_array<std::string_view>(
    {"annot", "label", "mask", "segmentation", "trimap", "groundtruth", "ground_truth"});
constexpr auto kLabelEndings =
    std::to_array<std::string_view>({".txt", ".csv", ".tsv", ".json", ".jsonl", ".xml", ".mat"});
constexpr auto kNoteWords = std::to_array<std::string_view>({"readme", "licen", "copying"});

void add_label_files(const std::string& folder, std::vector<std::string>& paths) {
  for (const std::string& name : list_files(folder)) {
    const auto ends_it = [&](auto ending) { return lower_case(name).ends_with(ending); };
    if (std::ranges::any_of(kLabelEndings, ends_it) && !has_any(kNoteWords, name)) {
      paths.push_back(fmt::format("{}/{}", folder, name));
    }
  }
}

std::string labels_are_in(std::vector<std::string> paths, const std::string& images) {
  constexpr size_t kMostNamed = 4;
  const char* more = paths.size() > kMostNamed ? " and others" : "";
  paths.resize(std::min(paths.size(), kMostNamed));
  return fmt::format(
      "{}: is not a class: the labels seem to be in {}{}, but none is a table of images and "
      "labels. Write train.csv and val.csv, with the columns image and label. If these folders are "
      "the classes, list them with --classes.",
      images, join(paths, ", "), more);
}

}  // namespace

bool holds_images(const std::string& folder) { return contents_of(folder) == Contents::kImages; }

// Both words in one name, as in mask_images, describe a class.
bool holds_annotations(const std::string& name) {
  return has_any(kAnnotationWords, name) && !has_any(kImageWords, name);
}

FolderLayout find_split_folders(const std::string& root, const std::string& out) {
  return find_splits({root, list_data_folders(root, out)}, out);
}

FolderLayout find_folder_layout(std::string root, const std::string& out) {
  while (root.size() > 1 && root.ends_with('/')) root.pop_back();
  const SplitFolder top{root, list_data_folders(root, out)};
  const FolderLayout layout = find_splits(top, out);
  const int named = !layout.train.path.empty() + !layout.test.path.empty();
  // Alone among other folders, "train" with no folders in it is a class, like "tram".
  const bool is_class =
      named == 1 && !layout.train.exists() && !layout.test.exists() && top.classes.size() > 1;
  return named == 0 || is_class ? FolderLayout{.train = top} : layout;
}

std::string sign_of_label_files(const SplitFolder& split) {
  const auto path_of = [&](const std::string& name) {
    return fmt::format("{}/{}", split.path, name);
  };
  const auto annotations = std::ranges::find_if(split.classes, holds_annotations);
  const bool has_annotations = annotations != split.classes.end();
  const auto images = std::ranges::find_if(split.classes, [&](const std::string& name) {
    return std::ranges::count(kImageFolders, lower_case(name)) > 0 ||
           (has_annotations && has_any(kImageWords, name) && !has_any(kAnnotationWords, name));
  });
  if (images == split.classes.end()) return "";
  std::vector<std::string> paths;
  add_label_files(split.path, paths);
  for (const std::string& name : split.classes) {
    if (name != *images) add_label_files(path_of(name), paths);
  }
  if (paths.empty() && has_annotations) paths.push_back(path_of(*annotations));
  return paths.empty() ? "" : labels_are_in(std::move(paths), path_of(*images));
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
  std::set<std::string> used;
  for (const std::string& name : classes) used.insert(composed(name));
  for (const SplitFolder* split : {&layout.train, &layout.test}) {
    if (split->exists()) visit(split->path);
    for (const std::string& name : split->classes) {
      if (used.contains(composed(name))) visit(fmt::format("{}/{}", split->path, name));
    }
  }
}

}  // namespace coppice::data
