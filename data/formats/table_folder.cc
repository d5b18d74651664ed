#include "data/formats/table_folder.h"

#include <algorithm>
#include <array>
#include <filesystem>
#include <map>
#include <set>

#include "base/file.h"
#include "base/strings.h"
#include "base/text.h"
#include "data/formats/arrange.h"
#include "data/formats/class_folders.h"
#include "data/formats/cub_labels.h"
#include "data/formats/folder_images.h"
#include "data/formats/folder_layout.h"
#include "data/formats/folder_listing.h"
#include "data/formats/image_finder.h"
#include "data/formats/imagenet_labels.h"
#include "data/formats/spellings.h"
#include "data/formats/table_rows.h"

namespace coppice::data {
namespace {

namespace fs = std::filesystem;
using enum SplitName;

constexpr const char* kKaggleImageNet = "/ILSVRC/Data/CLS-LOC";
constexpr const char* kImageNetKit = "ILSVRC2012_devkit_t12/data";
constexpr size_t kMostTables = 64;
constexpr auto kListFolders =
    std::to_array<std::string_view>({"meta", "metadata", "lists", "splits"});
constexpr auto kLabelWords =
    std::to_array<std::string_view>({"label", "annot", "truth", "metadata", "_classes"});
// Kaggle's sample has made-up labels, and its table of ImageNet's training images lacks over half.
constexpr auto kDecoyWords =
    std::to_array<std::string_view>({"submission", "loc_train_solution", "readme", "blacklist"});

// By its own name, or else by its folder's.
SplitName split_of_table(const fs::path& path, const fs::path& root) {
  const SplitName own = split_name_in(path.stem().native());
  return own != kNone || path.parent_path() == root
             ? own
             : split_name_in(path.parent_path().filename().native());
}

[[noreturn]] void refuse_as_no_table(const std::string& path, const std::string& root) {
  refuse_fmt(
      "{}: gives no label to any image file in '{}'. Write a row for each, with the file's name "
      "and the label.",
      path, root);
}

// One split's rows of one table.
struct Part {
  LabelTable table;
  std::vector<std::string> images;  // For each row.
};

// The tables of a folder, by split.
class Tables {
 public:
  Tables(std::string root, const std::string& skipped)
      : root_(std::move(root)), finder_(list_images(fs::canonical(root_), skipped)) {}

  bool has_images() const { return !finder_.paths().empty(); }
  bool has(SplitName split) const { return parts_.contains(split); }

  // Returns whether it gives any labels.
  bool add(const std::string& path) {
    const SplitName named = split_of_table(path, root_);
    const auto names_image = [&](const std::string& cell) { return finder_.has(cell); };
    LabelTable table = is_imagenet_list(path) ? read_imagenet_list(path, finder_.paths())
                       : is_cub_list(path)
                           ? read_cub_list(path)
                           : parse_label_table(path, read_table_text(path), names_image,
                                               named == kTest ? label_column_ : "");
    if (label_column_.empty()) label_column_ = table.label_column;
    std::map<SplitName, std::vector<LabelRow>> by_split;
    for (LabelRow& row : table.rows)
      by_split[row.split == kNone ? named : row.split].push_back(std::move(row));
    for (auto& [split, rows] : by_split) {
      Part part{{.path = table.path, .rows = std::move(rows)}};
      part.images =
          finder_.locate(part.table, split == kNone || split == kTrainVal ? kTrain : split);
      // A table that says nothing of its split has that of its images.
      const SplitName found = split == kNone ? split_of_path(part.images[0]) : split;
      parts_[found == kNone ? kTrain : found].push_back(std::move(part));
    }
    return !by_split.empty();
  }

  // Of the first of the two splits that has one.
  Part take(SplitName first, SplitName second) {
    const auto found = parts_.find(has(first) ? first : second);
    if (found == parts_.end()) return {};
    std::vector<Part>& parts = found->second;
    if (parts.size() == 1) return std::move(parts[0]);
    refuse_fmt(
        "{}: both it and {} may have the labels of one split. Give --data the table that you mean, "
        "or move the other.",
        parts[0].table.path, parts[1].table.path);
  }

 private:
  std::string root_;
  ImageFinder finder_;
  std::string label_column_;
  std::map<SplitName, std::vector<Part>> parts_;
};

void require_each_image_once(const Part& train, const Part& test) {
  std::map<std::string_view, std::pair<const Part*, int64_t>> seen;
  for (const Part* part : {&train, &test}) {
    for (size_t i = 0; i < part->images.size(); ++i) {
      const int64_t line = part->table.rows[i].line;
      const auto [first, is_new] = seen.emplace(part->images[i], std::pair(part, line));
      if (is_new) continue;
      refuse_fmt(
          "{}:{}: names {}, as {}:{} does. An image has one label and one split, so remove a row.",
          part->table.path, line, part->images[i], first->second.first->table.path,
          first->second.second);
    }
  }
}

// Beside class folders, a number is a folder's name. For ImageNet it is the folder's place.
void name_after_folders(const SplitFolder& folders, std::vector<LabelRow>& rows) {
  std::map<std::string, std::string> names;
  const bool is_imagenet = std::ranges::all_of(folders.classes, is_wordnet_id) &&
                           std::ranges::count(rows, "0", &LabelRow::label) > 0;
  for (size_t i = 0; i < folders.classes.size(); ++i) {
    names[is_imagenet ? std::to_string(i) : plain_number(folders.classes[i])] = folders.classes[i];
  }
  for (LabelRow& row : rows) {
    if (names.contains(row.label)) row.label = names[row.label];
  }
}

// `found` are those of the training images.
std::vector<std::string> class_names(std::set<std::string> found, const SplitFolder& folders,
                                     const Part& train, const Part& test,
                                     const DataRequest& request) {
  const bool is_settled = !found.empty() && !request.classes;
  for (const LabelRow& row : test.table.rows) {
    if (!found.insert(row.label).second || !is_settled) continue;
    refuse_fmt(
        "{}:{}: '{}' is not a class of {}. Write the labels as they are there, or list the classes "
        "with --classes.",
        test.table.path, row.line, row.label, folders.exists() ? folders.path : train.table.path);
  }
  if (request.classes) return listed_classes(*request.classes, found);
  const LabelTable& first = train.images.empty() ? test.table : train.table;
  if (found.size() == 1 || (found.size() > 2 && found.size() == train.images.size())) {
    refuse_fmt(
        "{}: gives {}. Rename the column of labels to 'label', or list the classes with --classes.",
        first.path, found.size() == 1 ? "all images one label" : "each image a label of its own");
  }
  std::vector<std::string> names(found.begin(), found.end());
  if (!folders.exists() && std::ranges::all_of(names, is_number)) {
    std::ranges::stable_sort(names, {}, number_in);
  }
  return names;
}

std::shared_ptr<FolderImages> index_part(const std::string& root, const Part& part,
                                         const std::vector<std::string>& names) {
  std::map<std::string, int64_t> labels;
  for (int64_t label = 0; label < std::ssize(names); ++label) labels[names[label]] = label;
  auto images = std::make_shared<FolderImages>(root);
  for (size_t i = 0; i < part.images.size(); ++i) {
    const auto label = labels.find(part.table.rows[i].label);
    if (label == labels.end()) continue;
    std::error_code error;
    const uintmax_t bytes = fs::file_size(root + '/' + part.images[i], error);
    images->add(part.images[i], label->second, error ? 0 : static_cast<int64_t>(bytes));
  }
  if (images->size() > 0 || part.images.empty()) return images;
  refuse_fmt("{}: has no image of the classes. Check that --classes suits the data.",
             part.table.path);
}

// Of several tables for the other split, the one whose name is most like that of `chosen`.
void narrow_to(const std::string& chosen, const std::string& root,
               std::vector<std::string>& paths) {
  const auto is_test = [&](const std::string& path) { return split_of_table(path, root) >= kVal; };
  const auto rest_of = [](const std::string& path) {
    std::string name = lower_case(fs::path(path).filename());
    for (const std::string_view word :
         {"training", "train", "validation", "valid", "val", "testing", "test"}) {
      if (const size_t at = name.find(word); at != name.npos) name.erase(at, word.size());
    }
    return name;
  };
  const auto is_partner = [&](const std::string& path) { return rest_of(path) == rest_of(chosen); };
  std::erase_if(paths, [&](const std::string& path) {
    return is_test(path) == is_test(chosen) || fs::equivalent(path, chosen);
  });
  if (std::ranges::any_of(paths, is_partner)) std::erase_if(paths, std::not_fn(is_partner));
  paths.push_back(chosen);
}

std::optional<ImageSplits> open_tables(std::string root, std::vector<std::string> paths,
                                       const DataRequest& request) {
  if (paths.empty()) return std::nullopt;
  // Training tables come first, to say which column a test table must have.
  std::ranges::stable_sort(paths, {},
                           [&](const std::string& path) { return split_of_table(path, root); });
  const bool has_only_tests = split_of_table(paths[0], root) >= kVal;
  if (is_there(root + kKaggleImageNet)) root += kKaggleImageNet;
  const auto find_folders = [&] { return find_split_folders(root, request.out).train; };
  // ImageNet's training folders take seconds to list.
  const SplitFolder skipped = has_only_tests ? find_folders() : SplitFolder();
  Tables tables(root, skipped.exists() ? fs::path(skipped.path).filename() : "");
  if (!tables.has_images()) return std::nullopt;
  std::string unmatched;
  for (const std::string& path : paths) {
    const SplitName split = split_of_table(path, root);
    if (split == kTest && tables.has(kVal)) break;
    if (!tables.add(path) && (unmatched.empty() || split == kVal)) unmatched = path;
  }
  const bool lacks_val = split_of_table(unmatched, root) == kVal && !tables.has(kVal);
  Part train = tables.take(kTrain, kTrainVal);
  Part test = tables.take(kVal, kTest);
  const SplitFolder folders = train.images.empty() && !has_only_tests ? find_folders() : skipped;
  const bool has_none = train.images.empty() && test.images.empty();
  if (lacks_val || (has_none && !unmatched.empty() && !folders.exists())) {
    refuse_as_no_table(unmatched, root);
  }
  if (has_none) return std::nullopt;
  require_each_image_once(train, test);
  name_after_folders(folders, test.table.rows);
  Spellings spellings;
  std::set<std::string> trained;
  for (const std::string& name : folders.classes) trained.insert(spellings.of(name));
  for (const LabelRow& row : train.table.rows) {
    if (row.label == composed(row.label)) spellings.of(row.label);  // Whichever row has it.
  }
  for (LabelRow& row : train.table.rows) trained.insert(row.label = spellings.of(row.label));
  for (LabelRow& row : test.table.rows) row.label = spellings.of(row.label);

  const std::vector<std::string> names =
      class_names(std::move(trained), folders, train, test, request);
  const auto test_images = index_part(root, test, names);
  ImageSplits splits = make_folder_splits(
      folders.exists() ? index_training_folders(folders, names, *test_images, request)
                       : index_part(root, train, names),
      test_images, names);
  std::vector<std::string> sources;
  if (folders.exists()) sources.push_back("the folders in " + folders.path);
  if (!train.images.empty()) sources.push_back("the table " + train.table.path);
  if (!test.images.empty() && test.table.path != train.table.path)
    sources.push_back("the table " + test.table.path);
  splits.description = join(sources, " and ");
  return splits;
}

}  // namespace

bool is_table(const std::string& path) {
  const std::string extension = extension_of(path);
  return extension == "csv" || extension == "tsv" || extension == "txt";
}

std::vector<std::string> find_tables(const std::string& root) {
  std::vector<std::string> folders = list_subfolders(root);
  folders.insert(folders.end(), {"", kImageNetKit});
  std::vector<std::string> paths;
  for (const std::string& below : folders) {
    const fs::path folder = fs::path(root) / below;
    if (!is_there(folder) || (!below.empty() && is_run_folder(folder))) continue;
    std::vector<std::string> here;
    for (const std::string& name : list_files(folder)) {
      if (!is_table(name) || has_any(kDecoyWords, name)) continue;
      if (split_name_in(name) != kNone || has_any(kLabelWords, name) ||
          (extension_of(name) != "txt" && (below.empty() || split_name_in(below) != kNone))) {
        here.push_back(folder / name);
      }
    }
    // So many are one for each image.
    if (here.size() <= kMostTables) paths.insert(paths.end(), here.begin(), here.end());
  }
  // CUB's other lists are of attributes.
  if (std::ranges::any_of(paths, is_cub_list)) std::erase_if(paths, std::not_fn(is_cub_list));
  return paths;
}

std::optional<ImageSplits> open_table_folder(const std::string& folder,
                                             const DataRequest& request) {
  const std::string root = folder.substr(0, std::max<size_t>(folder.find_last_not_of('/') + 1, 1));
  return open_tables(root, find_tables(root), request);
}

ImageSplits open_table(const std::string& path, const DataRequest& request) {
  fs::path root = fs::absolute(path).lexically_normal().parent_path();
  const std::string name = root.filename();
  if (root.native().ends_with(kImageNetKit)) {
    root = root.parent_path().parent_path();
  } else if (split_name_in(name) != kNone || holds_annotations(name) ||
             is_among(kListFolders, lower_case(name))) {
    root = root.parent_path();
  }
  if (fs::path(path).is_relative()) root = root.lexically_relative(fs::current_path());
  std::vector<std::string> paths = find_tables(root);
  narrow_to(path, root, paths);
  if (std::optional<ImageSplits> splits = open_tables(root, paths, request))
    return *std::move(splits);
  refuse_as_no_table(path, root);
}

}  // namespace coppice::data
