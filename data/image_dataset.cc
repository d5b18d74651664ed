#include "data/image_dataset.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/text.h"
#include "data/batch.h"
#include "data/transforms/regions.h"

namespace coppice::data {
namespace {

// A byte cannot hold what normalises to zero, so the device is told where to erase.
constexpr const char* kErased = "erased";
constexpr int64_t kRegionNumbers = 4;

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
  return fields;
}

void ImageDataset::get(int64_t index, Random& random, Sample& sample) const {
  auto& pipeline = sample.workspace<ImagePipeline>();
  try {
    write_image(pipeline.run(*source_, index, options_.pixels, random), random, sample);
  } catch (const BadImage& error) {
    throw BadImage(error.what() + options_.advice);
  }
  write_label(source_->label(index), sample);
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
    images = normalizer_.convert(images);
    for (int64_t row = 0; row < batch.size; ++row) {
      const std::span<const int64_t> at = rows.values<int64_t>(kErased, row);
      const Region erased{at[0], at[1], at[2], at[3]};
      if (erased.height * erased.width > 0) region_of(images.select(0, row), erased).fill(0);
    }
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
