#include "data/formats/class_folders.h"

#include <algorithm>
#include <map>
#include <optional>

#include "base/sha256.h"
#include "base/text.h"
#include "data/formats/class_order.h"
#include "data/formats/folder_checks.h"
#include "data/formats/folder_images.h"
#include "data/formats/folder_layout.h"
#include "data/formats/folder_listing.h"
#include "data/formats/image_samples.h"
#include "data/formats/selection.h"

namespace coppice::data {
namespace {

constexpr int64_t kMaxSmallSide = 64;
constexpr int64_t kSizeSamples = 128;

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
    refuse_fmt(
        "{}: holds no images of the classes. Put JPEG or PNG files in a folder for each class.",
        split.path);
  }
  return images;
}

// Whether a sample of the images are all small and of one size. `size` carries it between splits.
bool are_small_and_alike(const ImageSource& images, std::optional<ImageSize>& size) {
  for (const int64_t index : evenly_spaced(kSizeSamples, images.size())) {
    try {
      const ImageSize found = images.image_size(index);
      if (std::max(found.height, found.width) > kMaxSmallSide) return false;
      if (found != size.value_or(found)) return false;
      size = found;
    } catch (const BadImage&) {
      continue;  // Whoever reads it later reports it, or skips it.
    }
  }
  return true;
}

}  // namespace

ImageSplits open_class_folders(const std::string& folder, const DataRequest& request) {
  const FolderLayout layout = find_folder_layout(folder, request.out);
  const std::vector<std::string> names = class_names(layout, request);
  if (request.use != DataUse::kTiming) {
    // Images that are held out take the place of the test folder.
    require_distinct_folders(
        request.val_fraction && layout.train.exists() ? FolderLayout{layout.train} : layout, names);
  }
  std::optional<ImageSize> size;
  const auto test = index_split(layout.test, names, false);
  const bool has_test_photos = !are_small_and_alike(*test, size);
  const bool needs_train =
      request.use != DataUse::kEvaluation || request.val_fraction || !has_test_photos;
  const auto train =
      index_split(needs_train ? layout.train : SplitFolder(), names, !request.classes);

  ImageSplits splits{.train = train,
                     .test = test,
                     .classes = std::ssize(names),
                     .class_names = names,
                     .are_photos = has_test_photos || !are_small_and_alike(*train, size) || !size,
                     .description = "class folders in " + folder,
                     // ImageNet's, which published weights expect.
                     .mean = {0.485, 0.456, 0.406},
                     .std = {0.229, 0.224, 0.225},
                     .checksum = sha256(train->checksum() + test->checksum() + join(names, "/")),
                     .version1_checksum = sha256(train->checksum_of_paths() +
                                                 test->checksum_of_paths() + join(names, "/"))};
  if (!splits.are_photos) {
    train->set_common_size(*size);
    test->set_common_size(*size);
  }
  splits.shape = test->shape();
  if (!splits.are_photos) measure_sample(train->size() > 0 ? *train : *test, splits);
  return splits;
}

}  // namespace coppice::data
