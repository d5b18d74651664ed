#include "data/image_dataset.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/error.h"

namespace coppice::data {
namespace {

float value_for_channel(const char* flag, const std::vector<double>& values, int64_t channel,
                        int64_t channels) {
  if (values.size() != 1 && std::ssize(values) != channels) {
    refuse_input(flag, ": has ", values.size(), " values, and the images have ", channels,
                 channels == 1 ? " channel" : " channels", ". Give one value, or one per channel.");
  }
  return static_cast<float>(values[values.size() == 1 ? 0 : channel]);
}

std::array<float, 256> normalization_table(float mean, float deviation) {
  if (!std::isfinite(mean)) refuse_input("--mean: must be a finite number, not ", mean);
  if (!std::isnormal(deviation) || deviation < 0) {
    refuse_input("--std: must be a finite number above zero, not ", deviation);
  }
  std::array<float, 256> table{};
  for (int pixel = 0; pixel < 256; ++pixel) {
    table[pixel] = (static_cast<float>(pixel) / 255 - mean) / deviation;
  }
  return table;
}

}  // namespace

ImageDataset::ImageDataset(std::shared_ptr<const ImageSource> source, const ImageOptions& options)
    : source_(std::move(source)),
      shape_(source_->shape()),
      size_(options.limit == 0 ? source_->size() : std::min(options.limit, source_->size())),
      crop_padding_(options.crop_padding),
      flip_(options.flip) {
  if (options.limit < 0) refuse_input("image limit: must be 0 or more, not ", options.limit);
  const int64_t max_padding = std::max(shape_.height, shape_.width);
  if (crop_padding_ < 0 || crop_padding_ > max_padding) {
    refuse_input("crop padding: must be from 0 to the images' size, ", max_padding, ", not ",
                 crop_padding_);
  }
  for (int64_t channel = 0; channel < shape_.channels; ++channel) {
    normalized_.push_back(
        normalization_table(value_for_channel("--mean", options.mean, channel, shape_.channels),
                            value_for_channel("--std", options.std, channel, shape_.channels)));
  }
}

std::vector<Field> ImageDataset::fields() const {
  return {{.name = "image",
           .shape = {shape_.channels, shape_.height, shape_.width},
           .layout = Layout::kChannelsLast},
          {.name = "label", .dtype = DType::kInt64}};
}

void ImageDataset::get(int64_t index, Random& random, Sample& sample) const {
  std::vector<uint8_t> scratch;
  const std::span<const uint8_t> pixels = source_->pixels(index, scratch);
  if (std::ssize(pixels) != shape_.count()) {
    fail("ImageDataset: the source gave ", pixels.size(), " bytes for an image of ",
         shape_.count());
  }
  const int64_t top = random.below(2 * crop_padding_ + 1) - crop_padding_;
  const int64_t left = random.below(2 * crop_padding_ + 1) - crop_padding_;
  const bool mirrored = flip_ && random.below(2) == 1;

  const auto [channels, height, width] = shape_;
  float* output = sample.values<float>("image").data();
  for (int64_t y = top; y < top + height; ++y) {
    for (int64_t column = 0; column < width; ++column) {
      const int64_t x = left + (mirrored ? width - 1 - column : column);
      const bool inside = y >= 0 && y < height && x >= 0 && x < width;
      for (int64_t channel = 0; channel < channels; ++channel) {
        *output++ = normalized_[channel][inside ? pixels[(y * width + x) * channels + channel] : 0];
      }
    }
  }
  sample.set("label", source_->label(index));
}

}  // namespace coppice::data
