#include "data/image_source.h"

#include "base/text.h"

namespace coppice::data {

ImageSize ImageSource::image_size(int64_t) const {
  const ImageShape common = shape();
  if (common.varies()) fail("ImageSource: images that differ in size need image_size()");
  return {common.height, common.width};
}

std::string ImageSource::name(int64_t index) const { return std::to_string(index); }

ImageView ImageSource::read(int64_t index, const ChooseRegion& choose,
                            ImageScratch& scratch) const {
  const ImageSize size = image_size(index);
  const int64_t channels = shape().channels;
  const std::span<const uint8_t> image = pixels(index, scratch.pixels);
  if (const int64_t count = size.height * size.width * channels; std::ssize(image) != count) {
    fail_fmt("ImageSource: the source gave {} bytes for an image of {}", image.size(), count);
  }
  return view_of_region(image.data(), size, channels, choose(size).region);
}

}  // namespace coppice::data
