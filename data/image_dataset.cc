#include "data/image_dataset.h"

#include <algorithm>
#include <array>
#include <optional>
#include <utility>

#include "base/error.h"
#include "base/text.h"
#include "data/dataset.h"
#include "data/transforms/regions.h"
#include "data/transforms/warp.h"

namespace coppice::data {
namespace {

// One huge photo must not leave each worker holding that much memory for the rest of the run.
constexpr size_t kMostBytesKept = 32 << 20;

// A byte cannot hold what normalises to zero, so the device is told where to erase.
constexpr const char* kErased = "erased";
constexpr int64_t kRegionNumbers = 4;
constexpr const char* kShift = "shift";

// The first row and column, and 1 to mirror.
using Shift = std::array<int64_t, 3>;

Shift draw_shift(const PixelOptions& options, Random& random) {
  const int64_t padding = options.crop_padding;
  return {random.below(2 * padding + 1) - padding, random.below(2 * padding + 1) - padding,
          options.flip ? random.below(2) : 0};
}

ImageShape shape_after(const PixelOptions& options, ImageShape stored) {
  if (options.framing == Framing::kWhole) {
    if (stored.varies()) refuse_input("the images differ in size, so they need a crop size");
    return stored;
  }
  const auto [height, width] = options.size;
  if (height < 1 || width < 1) {
    refuse_fmt("crop size: must be positive, not {}x{}", height, width);
  }
  if (options.framing == Framing::kCentreCrop && std::max(height, width) > options.resize_size) {
    refuse_fmt("centre crop: {}x{} does not fit in images resized to {}", height, width,
               options.resize_size);
  }
  return {stored.channels, height, width};
}

}  // namespace

ImageView ImagePipeline::run(const ImageSource& source, int64_t index, const PixelOptions& options,
                             Random& random) {
  if (decoding_.file.capacity() + decoding_.pixels.capacity() > kMostBytesKept) *this = {};
  const int64_t padding = options.crop_padding;
  const Shift drawn = draw_shift(options, random);
  const bool mirrored = drawn[2] == 1;
  const auto shifted = [&](const ImageView& image) {
    const Picture result = picture_in(shifted_, {image.height, image.width}, image.channels);
    shift(image, drawn[0], drawn[1], result);
    return result;
  };

  Picture picture;
  if (options.framing == Framing::kWhole) {
    const ImageView image = source.read(index, whole_image, decoding_);
    if (padding == 0 && !mirrored && options.auto_augment.policy == AugmentPolicy::kNone)
      return image;
    picture = shifted(image);
    if (mirrored) flip(picture);
  } else {
    picture = options.framing == Framing::kCentreCrop
                  ? centre_crop_of(source, index, options, mirrored)
                  : random_crop_of(source, index, options, mirrored, random);
    if (padding > 0) picture = shifted(picture.view());
  }
  for (const Augmentation& each :
       draw_augmentations(options.auto_augment, picture.size(), random)) {
    augment(picture, each, options.interpolation, spare_);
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
                 ResizeAxis{full.height, 0, static_cast<double>(full.height), scaled.height},
                 Range{crop.top, crop.top + crop.height});
    columns.emplace(options.interpolation,
                    ResizeAxis{full.width, 0, static_cast<double>(full.width), scaled.width},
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

ImageDataset::ImageDataset(std::shared_ptr<const ImageSource> source, const ImageOptions& options)
    : source_(std::move(source)),
      options_(options),
      shape_(shape_after(options.pixels, source_->shape())),
      size_(options.limit == 0 ? source_->size() : std::min(options.limit, source_->size())),
      normalizer_(options.mean, options.std, shape_.channels) {
  if (options.limit < 0) refuse_fmt("image limit: must be 0 or more, not {}", options.limit);
  const int64_t padding = options.pixels.crop_padding;
  const int64_t max_padding = std::max(shape_.height, shape_.width);
  if (padding < 0 || padding > max_padding) {
    refuse_fmt("crop padding: must be from 0 to the images' size, {}, not {}", max_padding,
               padding);
  }
  if (const int strength = options.pixels.auto_augment.strength;
      strength < 0 || strength >= kStrengths) {
    refuse_fmt("RandAugment: the strength must be from 0 to {}, not {}", kStrengths - 1, strength);
  }
  for (const double alpha : {options.mix.mixup_alpha, options.mix.cutmix_alpha}) {
    if (!(alpha >= 0 && alpha <= 1e9)) refuse_input("mixing: alpha must be from 0 to 1e9");
  }
  if (options.mix.is_on() && options.classes < 1) refuse_input("mixing: needs the class count");
}

std::vector<Field> ImageDataset::fields() const {
  std::vector<Field> fields = {{"image",
                                options_.sends_bytes ? DType::kUInt8 : DType::kFloat32,
                                {shape_.channels, shape_.height, shape_.width},
                                Layout::kChannelsLast},
                               options_.mix.is_on()
                                   ? Field{"label", DType::kFloat32, {options_.classes}}
                                   : Field{"label", DType::kInt64}};
  if (options_.sends_bytes) fields.push_back({kErased, DType::kInt64, {kRegionNumbers}});
  if (leaves_shifts()) fields.push_back({kShift, DType::kInt64, {std::tuple_size_v<Shift>}});
  return fields;
}

void ImageDataset::get(int64_t index, Random& random, Sample& sample) const {
  try {
    write_image(read_image(index, random, sample), random, sample);
  } catch (const BadImage& error) {
    throw BadImage(error.what() + options_.advice);
  }
  write_label(source_->label(index), sample);
}

bool ImageDataset::leaves_shifts() const {
  return options_.sends_bytes && options_.shifts_on_device &&
         options_.pixels.framing == Framing::kWhole &&
         options_.pixels.auto_augment.policy == AugmentPolicy::kNone;
}

ImageView ImageDataset::read_image(int64_t index, Random& random, Sample& sample) const {
  if (!leaves_shifts()) {
    return sample.workspace<ImagePipeline>().run(*source_, index, options_.pixels, random);
  }
  std::ranges::copy(draw_shift(options_.pixels, random), sample.values<int64_t>(kShift).begin());
  return source_->read(index, whole_image, sample.workspace<ImageScratch>());
}

void ImageDataset::write_image(const ImageView& image, Random& random, Sample& sample) const {
  const auto [channels, height, width] = shape_;
  if (ImageShape{image.channels, image.height, image.width} != shape_) {
    fail_fmt("ImageDataset: the source gave an image of {}x{}x{} and not {}x{}x{}", image.channels,
             image.height, image.width, channels, height, width);
  }
  const Region erased = random.uniform() < options_.erase_probability
                            ? draw_erasure({height, width}, random)
                            : Region();
  if (options_.sends_bytes) {
    uint8_t* output = sample.values<uint8_t>("image").data();
    for (int64_t y = 0; y < height; ++y)
      output = std::copy_n(image.row(y), width * channels, output);
    std::ranges::copy(std::array{erased.top, erased.left, erased.height, erased.width},
                      sample.values<int64_t>(kErased).begin());
    return;
  }
  float* output = sample.values<float>("image").data();
  normalizer_.write(image, output);
  for (int64_t y = erased.top; y < erased.top + erased.height; ++y) {
    std::fill_n(output + (y * width + erased.left) * channels, erased.width * channels, 0.0F);
  }
}

void ImageDataset::write_label(int64_t label, Sample& sample) const {
  if (!options_.mix.is_on()) return sample.set("label", label);
  if (label < 0 || label >= options_.classes) {
    fail_fmt("ImageDataset: the label {} is not one of {} classes", label, options_.classes);
  }
  sample.values<float>("label")[label] = 1;
}

void ImageDataset::finish(Batch& batch, const FilledRows& rows) const {
  Tensor& images = batch.tensors.at("image");
  if (options_.sends_bytes) {
    images = normalizer_.convert(images, options_.is_bf16 ? DType::kBFloat16 : DType::kFloat32,
                                 batch.tensors[kShift], batch.tensors.at(kErased));
    batch.tensors.erase(kShift);
    batch.tensors.erase(kErased);
  }
  if (!options_.mix.is_on()) return;
  for (const Range shard : batch.shards) {
    Random random = rows.random_for(shard);
    mix_rows(images.slice(0, shard.begin, shard.end),
             batch.tensors.at("label").slice(0, shard.begin, shard.end),
             draw_mix(options_.mix, {shape_.height, shape_.width}, random));
  }
}

}  // namespace coppice::data
