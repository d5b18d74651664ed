#include "data/formats/loose_images.h"

#include <filesystem>

#include "base/text.h"
#include "data/formats/folder_listing.h"
#include "data/formats/image_file.h"
#include "data/transforms/colour.h"
#include "data/transforms/resize.h"

namespace coppice::data {
namespace {

namespace fs = std::filesystem;

class LooseImages final : public ImageSource {
 public:
  LooseImages(std::vector<std::string> files, ImageShape shape)
      : files_(std::move(files)), shape_(shape) {}

  int64_t size() const override { return std::ssize(files_); }
  ImageShape shape() const override { return shape_; }
  int64_t label(int64_t) const override { return 0; }
  std::string name(int64_t index) const override { return files_.at(index); }

  std::span<const uint8_t> pixels(int64_t index, std::vector<uint8_t>& scratch) const override {
    ImageScratch own;
    return scratch = copy_of_pixels(read(index, whole_image, own));
  }

  // Each step leaves its result in the buffer that the one before has finished with.
  ImageView read(int64_t index, const ChooseRegion& choose, ImageScratch& scratch) const override {
    const Bytes file = read_image_file(name(index), scratch.file);
    ImageView image =
        decode_image(name(index), file, shape_.varies() ? choose : whole_image, scratch.pixels);
    const bool is_grey = shape_.channels == 1;
    if (is_grey) image = in_grey(image, scratch.file);
    if (shape_.varies()) return image;
    const ImageSize size{shape_.height, shape_.width};
    if (ImageSize{image.height, image.width} != size) {
      image = fit_image(image, size, is_grey ? scratch.pixels : scratch.file);
    }
    return window_on(image, choose(size).region);
  }

 private:
  std::vector<std::string> files_;
  ImageShape shape_;
};

}  // namespace

std::shared_ptr<const ImageSource> open_loose_images(const std::vector<std::string>& paths,
                                                     ImageShape shape) {
  if (shape.channels != 1 && shape.channels != 3) {
    refuse_fmt(
        "the model takes {} channels, and image files give 1 or 3. Use 'eval' on its own data.",
        shape.channels);
  }
  std::vector<std::string> files;
  for (const std::string& path : paths) {
    std::error_code error;
    const fs::path real = fs::canonical(path, error);
    if (error) refuse_fmt("{}: cannot read: {}. Check the path.", path, error.message());
    if (!fs::is_directory(real, error)) {
      files.push_back(path);
      continue;
    }
    const std::vector<std::string> found = list_images(real);
    if (found.empty()) {
      refuse_fmt("{}: holds no images. Give image files, or their folder.", path);
    }
    for (const std::string& name : found) files.push_back(fs::path(path) / name);
  }
  return std::make_shared<LooseImages>(std::move(files), shape);
}

}  // namespace coppice::data
