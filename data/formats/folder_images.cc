#include "data/formats/folder_images.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <numeric>

#include "base/descriptor.h"
#include "base/sha256.h"
#include "base/sha256_stream.h"
#include "base/text.h"
#include "data/formats/fit_image.h"
#include "data/formats/folder_listing.h"
#include "data/formats/image_file.h"
#include "data/formats/selection.h"

namespace coppice::data {
namespace {

// Stored runs hold the checksum, so a change to the sample would keep them from resuming.
constexpr int64_t kSampledFiles = 16384;
constexpr int64_t kSampledBytes = 256 << 20;

template <class Number>
std::string_view text_of_numbers(const std::vector<Number>& numbers) {
  return {reinterpret_cast<const char*>(numbers.data()), numbers.size() * sizeof(Number)};
}

}  // namespace

int64_t FolderImages::add_class(const std::string& name, int64_t label) {
  const std::vector<std::string> images = list_images(folder_ + '/' + name);
  const Descriptor home(::open((folder_ + '/' + name).c_str(), O_PATH | O_CLOEXEC));
  if (!home.is_open()) fail_fmt("{}/{}: cannot read: {}", folder_, name, system_message(errno));
  for (const std::string& image : images) {
    struct stat status{};
    const bool is_there = ::fstatat(home.get(), image.c_str(), &status, 0) == 0;
    file_bytes_.push_back(is_there ? static_cast<uint32_t>(status.st_size) : 0);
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

}  // namespace coppice::data
