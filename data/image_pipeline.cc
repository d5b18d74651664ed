#include "data/image_pipeline.h"

#include <optional>

#include "data/transforms/regions.h"
#include "data/transforms/trivial_augment.h"
#include "data/transforms/warp.h"

namespace coppice::data {
namespace {

// One huge photo must not leave each worker holding that much memory for the rest of the run.
constexpr size_t kMostBytesKept = 32 << 20;

}  // namespace

ImageView ImagePipeline::run(const ImageSource& source, int64_t index, const PixelOptions& options,
                             Random& random) {
  if (decoding_.file.capacity() + decoding_.pixels.capacity() > kMostBytesKept) *this = {};
  const int64_t padding = options.crop_padding;
  const int64_t top = random.below(2 * padding + 1) - padding;
  const int64_t left = random.below(2 * padding + 1) - padding;
  const bool mirrored = options.flip && random.below(2) == 1;
  const auto shifted = [&](const ImageView& image) {
    const Picture result = picture_in(shifted_, {image.height, image.width}, image.channels);
    shift(image, top, left, result);
    return result;
  };

  Picture picture;
  if (options.framing == Framing::kWhole) {
    const ImageView image = source.read(index, whole_image, decoding_);
    if (padding == 0 && !mirrored && !options.trivial_augment) return image;
    picture = shifted(image);
    if (mirrored) flip(picture);
  } else {
    picture = options.framing == Framing::kCentreCrop
                  ? centre_crop_of(source, index, options, mirrored)
                  : random_crop_of(source, index, options, mirrored, random);
    if (padding > 0) picture = shifted(picture.view());
  }
  if (options.trivial_augment) {
    augment(picture, draw_trivial_augmentation(random), options.interpolation, spare_);
  }
  return picture.view();
}

// The filters are those of resizing the whole image. Only the crop's pixels are made, and only what
// they blend is read.
Picture ImagePipeline::centre_crop_of(const ImageSource& source, int64_t index,
                                      const PixelOptions& options, bool mirrored) {
  std::optional<Filter> rows;
  std::optional<Filter> columns;
  const auto choose = [&](ImageSize full) {
    const ImageSize scaled = options.squashes ? ImageSize{options.resize_size, options.resize_size}
                                              : with_shorter_side(full, options.resize_size);
    const Region crop = centre_crop(scaled, options.size);
    rows.emplace(options.interpolation,
                 Stretch{full.height, 0, static_cast<double>(full.height), scaled.height},
                 Range{crop.top, crop.top + crop.height});
    columns.emplace(options.interpolation,
                    Stretch{full.width, 0, static_cast<double>(full.width), scaled.width},
                    Range{crop.left, crop.left + crop.width});
    return RegionRequest{source_region(*rows, *columns)};
  };
  const ImageView input = source.read(index, choose, decoding_);
  return resized(input, rows.value(), columns.value(), mirrored);
}

Picture ImagePipeline::random_crop_of(const ImageSource& source, int64_t index,
                                      const PixelOptions& options, bool mirrored, Random& random) {
  const auto choose = [&](ImageSize full) {
    return RegionRequest{draw_resized_crop(full, random), options.size};
  };
  ImageView input = source.read(index, choose, decoding_);
  const Box& box = input.box;
  const Filter rows(options.interpolation,
                    {input.height, box.top, box.height, options.size.height});
  Filter columns(options.interpolation, {input.width, box.left, box.width, options.size.width});
  const Region read = source_region(rows, columns);
  input.pixels = input.row(read.top) + read.left * input.channels;
  input.height = read.height;
  input.width = read.width;
  return resized(input, rows, columns, mirrored);
}

Picture ImagePipeline::resized(const ImageView& input, const Filter& rows, Filter& columns,
                               bool mirrored) {
  if (mirrored) columns.mirror();
  const Picture output = picture_in(framed_, {rows.size(), columns.size()}, input.channels);
  resize(input, rows, columns, output, resizing_);
  return output;
}

}  // namespace coppice::data
