#include "data/formats/class_folders.h"

#include <algorithm>
#include <map>

#include "base/text.h"
#include "data/formats/arrange.h"
#include "data/formats/folder_listing.h"

namespace coppice::data {
namespace {

// One class cannot be learnt or scored. With folders in it, it is most likely the data set itself.
bool is_mistaken_for_a_class(const SplitFolder& split, DataUse use) {
  return split.classes.size() == 1 &&
         (use == DataUse::kTraining || use == DataUse::kEvaluation ||
          !list_subfolders(split.path + '/' + split.classes[0]).empty());
}

std::vector<std::string> class_names(const FolderLayout& layout, const DataRequest& request) {
  const auto& [train, test] = layout;
  if (request.classes) {
    std::set<std::string> found(train.classes.begin(), train.classes.end());
    found.insert(test.classes.begin(), test.classes.end());
    return listed_classes(*request.classes, found);
  }
  const SplitFolder& first = train.exists() ? train : test;
  require_folders_to_be_classes(first);
  require_runs_to_be_apart(first);
  if (train.exists() != test.exists() && is_mistaken_for_a_class(first, request.use)) {
    refuse_fmt(
        "{}: has only one class folder, '{}'. Give --data the folder that holds train/ or the "
        "classes, or list them all with --classes.",
        first.path, first.classes[0]);
  }
  for (const std::string& name : test.classes) {
    if (std::ranges::binary_search(first.classes, name)) continue;
    refuse_fmt(
        "{}/{}: is not a class of {}. Rename or remove it, or list the classes with --classes.",
        test.path, name, train.path);
  }
  return first.classes;
}

// In the order of the folders' names, whatever the labels are.
std::shared_ptr<FolderImages> index_split(const SplitFolder& split,
                                          const std::vector<std::string>& names,
                                          bool needs_every_class) {
  std::map<std::string, int64_t> labels;
  for (int64_t label = 0; label < std::ssize(names); ++label) labels[names[label]] = label;
  auto images = std::make_shared<FolderImages>(split.path);
  for (const std::string& name : split.classes) {
    if (!labels.contains(name)) continue;
    if (images->add_class(name, labels[name]) > 0 || !needs_every_class) continue;
    refuse_fmt(
        "{}/{}: holds no images, and would still take a label. Fill or remove it, or list the "
        "classes with --classes.",
        split.path, name);
  }
  if (split.exists() && images->size() == 0) {
    refuse_fmt("{}: holds no images of the classes. Put image files in a folder for each class.",
               split.path);
  }
  return images;
}

}  // namespace

std::shared_ptr<FolderImages> index_training_folders(const SplitFolder& train,
                                                     const std::vector<std::string>& names,
                                                     const FolderImages& test,
                                                     const DataRequest& request) {
  const bool is_needed =
      request.use != DataUse::kEvaluation || request.val_fraction || !are_photos(test);
  return index_split(is_needed ? train : SplitFolder(), names, !request.classes);
}

ImageSplits open_class_folders(const std::string& folder, const DataRequest& request) {
  const FolderLayout layout = find_folder_layout(folder, request.out);
  const std::vector<std::string> names = class_names(layout, request);
  if (request.use != DataUse::kTiming) {
    // Images that are held out take the place of the test folder.
    require_distinct_folders(
        request.val_fraction && layout.train.exists() ? FolderLayout{layout.train} : layout, names);
  }
  const auto test = index_split(layout.test, names, false);
  ImageSplits splits =
      make_folder_splits(index_training_folders(layout.train, names, *test, request), test, names);
  splits.description = "class folders in " + folder;
  return splits;
}

}  // namespace coppice::data
