#include "data/formats/folder_images.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <numeric>
#include <optional>

#include "base/descriptor.h"
#include "base/sha256.h"
#include "base/text.h"
#include "data/formats/folder_listing.h"
#include "data/formats/image_file.h"
#include "data/formats/statistics.h"
#include "data/formats/subset.h"
#include "data/transforms/resize.h"

namespace coppice::data {
namespace {

constexpr int64_t kMaxSmallSide = 64;
constexpr int64_t kSizeSamples = 128;

// Stored runs hold the checksum, so a change to the sample would keep them from resuming.
constexpr int64_t kSampledFiles = 16384;
constexpr int64_t kSampledBytes = 256 << 20;

template <class Number>
std::string_view text_of_numbers(const std::vector<Number>& numbers) {
  return {reinterpret_cast<const char*>(numbers.data()), numbers.size() * sizeof(Number)};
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

void FolderImages::add(const std::string& path, int64_t label, int64_t file_bytes) {
  file_bytes_.push_back(static_cast<uint32_t>(file_bytes));
  path_starts_.push_back(std::ssize(paths_));
  labels_.push_back(static_cast<int32_t>(label));
  paths_.append(path).push_back('\0');
}

int64_t FolderImages::add_class(const std::string& name, int64_t label) {
  const std::vector<std::string> images = list_images(folder_ + '/' + name);
  const Descriptor home(::open((folder_ + '/' + name).c_str(), O_PATH | O_CLOEXEC));
  if (!home.is_open()) fail_fmt("{}/{}: cannot read: {}", folder_, name, system_message(errno));
  for (const std::string& image : images) {
    struct stat status{};
    const bool exists = ::fstatat(home.get(), image.c_str(), &status, 0) == 0;
    add(fmt::format("{}/{}", name, image), label, exists ? status.st_size : 0);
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
  if (!is_sorted_by_class(*this)) return evenly_spaced(count, size());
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
  const Bytes file = stored_file(index, scratch);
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

bool are_photos(const FolderImages& images) {
  std::optional<ImageSize> size;
  return !are_small_and_alike(images, size);
}

ImageSplits make_folder_splits(const std::shared_ptr<FolderImages>& train,
                               const std::shared_ptr<FolderImages>& test,
                               const std::vector<std::string>& class_names) {
  std::optional<ImageSize> size;
  ImageSplits splits{
      .train = train,
      .test = test,
      .classes = std::ssize(class_names),
      .class_names = class_names,
      .are_photos =
          !are_small_and_alike(*test, size) || !are_small_and_alike(*train, size) || !size,
      .mean = imagenet_mean(),
      .std = imagenet_std(),
      .checksum = sha256(train->checksum() + test->checksum() + join(class_names, "/")),
      .version1_checksum =
          sha256(train->checksum_of_paths() + test->checksum_of_paths() + join(class_names, "/"))};
  if (!splits.are_photos) {
    train->set_common_size(*size);
    test->set_common_size(*size);
  }
  splits.shape = test->shape();
  if (!splits.are_photos) measure_sample(train->size() > 0 ? *train : *test, splits);
  return splits;
}

}  // namespace coppice::data
