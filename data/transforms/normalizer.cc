#include "data/transforms/normalizer.h"

#include <cmath>

#include "base/text.h"
#include "tensor/backend/backend.h"

namespace coppice::data {
namespace {

float value_for_channel(const char* flag, const std::vector<double>& values, int64_t channel,
                        int64_t channels) {
  if (values.size() != 1 && std::ssize(values) != channels) {
    refuse_fmt("{}: has {} values, and the images have {}{}. Give one value, or one per channel.",
               flag, values.size(), channels, channels == 1 ? " channel" : " channels");
  }
  return static_cast<float>(values[values.size() == 1 ? 0 : channel]);
}

}  // namespace

Normalizer::Normalizer(const std::vector<double>& mean, const std::vector<double>& deviation,
                       int64_t channels)
    : channels_(channels) {
  for (int64_t i = 0; i < channels; ++i) {
    Channel& channel = channels_[i];
    channel.mean = value_for_channel("--mean", mean, i, channels);
    channel.deviation = value_for_channel("--std", deviation, i, channels);
    if (!std::isfinite(channel.mean)) {
      refuse_fmt("--mean: must be a finite number, not {}", channel.mean);
    }
    if (!std::isnormal(channel.deviation) || channel.deviation < 0) {
      refuse_fmt("--std: must be a finite number above zero, not {}", channel.deviation);
    }
    for (int pixel = 0; pixel < 256; ++pixel) {
      channel.by_pixel[pixel] =
          (static_cast<float>(pixel) / 255 - channel.mean) / channel.deviation;
    }
  }
}

void Normalizer::write(const ImageView& image, float* output) const {
  // Told the usual counts at compile time, the compiler unrolls the innermost loop.
  const auto write_with = [&](auto count) {
    for (int64_t y = 0; y < image.height; ++y) {
      const uint8_t* input = image.row(y);
      for (int64_t x = 0; x < image.width; ++x) {
        for (int64_t i = 0; i < count; ++i) *output++ = channels_[i].by_pixel[*input++];
      }
    }
  };
  switch (std::ssize(channels_)) {
    case 1: return write_with(std::integral_constant<int64_t, 1>());
    case 3: return write_with(std::integral_constant<int64_t, 3>());
    default: return write_with(std::ssize(channels_));
  }
}

Tensor Normalizer::convert(const Tensor& bytes, DType dtype, const Tensor& shifts,
                           const Tensor& erased) const {
  Runtime& runtime = bytes.runtime();
  const int64_t count = std::ssize(channels_);
  Tensor images =
      Tensor::empty(runtime, bytes.shape(), {dtype, Layout::kChannelsLast, Purpose::kBatches});
  // Filled, since an upload would wait for the device.
  const auto by_channel = [&](float Channel::* value) {
    Tensor values = Tensor::empty(runtime, {count});
    for (int64_t i = 0; i < count; ++i) values.select(0, i).fill(channels_[i].*value);
    return values;
  };
  const Tensor mean = by_channel(&Channel::mean);
  const Tensor deviation = by_channel(&Channel::deviation);
  runtime.launch(kernel::StandardizePixels{bytes, shifts, erased, mean, deviation, images});
  return images;
}

}  // namespace coppice::data
