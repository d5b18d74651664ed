#include "data/formats/class_folders.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <cstdint>
#include <map>
#include <numeric>
#include <optional>
#include <string>
#include <vector>

#include "base/descriptor.h"
#include "base/sha256.h"
#include "base/text.h"
#include "data/formats/arrange.h"
#include "data/formats/folder_layout.h"
#include "data/formats/folder_listing.h"
#include "data/formats/image_file.h"
#include "data/formats/statistics.h"
#include "data/formats/subset.h"
#include "data/image_source.h"
#include "data/transforms/resize.h"

namespace coppice::data {
namespace {

// The JPEG and PNG files of one split, as RGB. The index takes 16 bytes and a path for each.
class FolderImages final : public ImageSource {
 public:
  explicit FolderImages(std::string folder) : folder_(std::move(folder)) {}

  // Lists the images under the subfolder `name`, and returns how many there are.
  int64_t add_class(const std::string& name, int64_t label);
  // From now on, an image of another size is resized to this one.
  void set_common_size(ImageSize size) { shape_ = {shape_.channels, size.height, size.width}; }
  // Of every label and file size, and of the bytes of a fixed sample: all files of a small split,
  // and some of each class in a large one. No name, place or date counts.
  std::string checksum() const;
  // Of the relative paths, which start with their classes' names.
  std::string checksum_of_paths() const;

  int64_t size() const override { return std::ssize(labels_); }
  ImageShape shape() const override { return shape_; }
  int64_t label(int64_t index) const override { return labels_[checked(index)]; }
  std::span<const uint8_t> pixels(int64_t index, std::vector<uint8_t>& scratch) const override;
  ImageSize image_size(int64_t index) const override;
  std::string name(int64_t index) const override;
  ImageView read(int64_t index, const ChooseRegion& choose, ImageScratch& scratch) const override;
  std::span<const uint8_t> stored_file(int64_t index, ImageScratch& scratch) const override;
  uint64_t fingerprint(int64_t index) const override { return file_bytes_[checked(index)]; }

 private:
  std::vector<int64_t> sampled_files() const;
  int64_t checked(int64_t index) const;

  std::string folder_;
  ImageShape shape_{.channels = 3};
  std::string paths_;  // One after another, each ending in a zero byte.
  std::vector<int64_t> path_starts_;
  std::vector<int32_t> labels_;
  std::vector<uint32_t> file_bytes_;  // 0 for a file that is missing.
};

// Stored runs hold the checksum, so a change to the sample would keep them from resuming.
constexpr int64_t kSampledFiles = 16384;
constexpr int64_t kSampledBytes = 256 << 20;

template <class Number>
std::string_view text_of_numbers(const std::vector<Number>& numbers) {
  return {reinterpret_cast<const char*>(numbers.data()), numbers.size() * sizeof(Number)};
}

int64_t FolderImages::add_class(const std::string& name, int64_t label) {
  const std::vector<std::string> images = list_images(folder_ + '/' + name);
  const Descriptor home(::open((folder_ + '/' + name).c_str(), O_PATH | O_CLOEXEC));
  if (!home.is_open()) fail_fmt("{}/{}: cannot read: {}", folder_, name, system_message(errno));
  for (const std::string& image : images) {
    struct stat status{};
    const bool exists = ::fstatat(home.get(), image.c_str(), &status, 0) == 0;
    file_bytes_.push_back(exists ? static_cast<uint32_t>(status.st_size) : 0);
    path_starts_.push_back(std::ssize(paths_));
    labels_.push_back(static_cast<int32_t>(label));
    paths_.append(name).append("/").append(image).push_back('\0');
  }
  return std::ssize(images);
}

std::string FolderImages::checksum() const {
  Sha256 hash;
  hash.add(fmt::format("{}\n", size()));
  hash.add(text_of_numbers(labels_));
  hash.add(text_of_numbers(file_bytes_));
  ImageScratch scratch;
  for (const int64_t index : sampled_files()) {
    try {
      hash.add(text_of(stored_file(index, scratch)));
    } catch (const BadImage&) {
      continue;  // Whoever reads it later reports it, or skips it.
    }
  }
  return hash.digest();
}

std::string FolderImages::checksum_of_paths() const { return sha256(paths_); }

// Each class has its share of the sample, rounded up.
std::vector<int64_t> FolderImages::sampled_files() const {
  const int64_t bytes = std::accumulate(file_bytes_.begin(), file_bytes_.end(), int64_t{1});
  const int64_t count = std::clamp<int64_t>(size() * kSampledBytes / bytes, 1, kSampledFiles);
  std::vector<int64_t> sample;
  for (int64_t begin = 0, end = 0; begin < size(); begin = end) {
    while (end < size() && labels_[end] == labels_[begin]) ++end;
    const int64_t share = ((end - begin) * count + size() - 1) / size();
    for (const int64_t offset : evenly_spaced(share, end - begin)) sample.push_back(begin + offset);
  }
  return sample;
}

std::span<const uint8_t> FolderImages::pixels(int64_t index, std::vector<uint8_t>& scratch) const {
  ImageScratch own;
  return scratch = copy_of_pixels(read(index, whole_image, own));
}

ImageSize FolderImages::image_size(int64_t index) const {
  if (!shape_.varies()) return {shape_.height, shape_.width};
  ImageScratch scratch;
  return size_of_image(name(index), stored_file(index, scratch));
}

std::string FolderImages::name(int64_t index) const {
  return folder_ + '/' + &paths_[path_starts_[checked(index)]];
}

ImageView FolderImages::read(int64_t index, const ChooseRegion& choose,
                             ImageScratch& scratch) const {
  const std::string path = name(index);
  const Bytes file = read_image_file(path, scratch.file);
  if (shape_.varies()) return decode_image(path, file, choose, scratch.pixels);

  const ImageSize common{shape_.height, shape_.width};
  ImageView image = decode_image(path, file, whole_image, scratch.pixels);
  if (ImageSize{image.height, image.width} != common) {
    image = fit_image(image, common, scratch.file);  // The file is no longer needed.
  }
  return window_on(image, choose(common).region);
}

std::span<const uint8_t> FolderImages::stored_file(int64_t index, ImageScratch& scratch) const {
  return read_image_file(name(index), scratch.file);
}

int64_t FolderImages::checked(int64_t index) const {
  if (index < 0 || index >= size()) fail_fmt("{}: has no image {}", folder_, index);
  return index;
}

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
                     .mean = imagenet_mean(),
                     .std = imagenet_std(),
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
