#include "data/formats/folder_images.h"

#include "base/sha256.h"
#include "data/formats/fit_image.h"
#include "data/formats/folder_listing.h"
#include "data/formats/image_file.h"

namespace coppice::data {

int64_t FolderImages::add_class(const std::string& name, int64_t label) {
  const std::vector<std::string> images = list_images(folder_ + '/' + name);
  for (const std::string& image : images) {
    path_starts_.push_back(std::ssize(paths_));
    labels_.push_back(static_cast<int32_t>(label));
    paths_.append(name).append("/").append(image).push_back('\0');
  }
  return std::ssize(images);
}

std::string FolderImages::checksum() const { return sha256(paths_); }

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
  if (index < 0 || index >= size()) fail(folder_, ": has no image ", index);
  return index;
}

}  // namespace coppice::data
