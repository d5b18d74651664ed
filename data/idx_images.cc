#include "data/idx_images.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/error.h"
#include "base/sha256.h"

namespace coppice::data {
namespace {

constexpr int64_t kMaxChannels = 4;

std::span<const uint8_t> bytes_of(const IdxArray& array) {
  return {reinterpret_cast<const uint8_t*>(array.elements.data()), array.elements.size()};
}

ImageShape image_shape_of(const IdxArray& images) {
  return {images.shape.rank() == 4 ? images.shape[3] : 1, images.shape[1], images.shape[2]};
}

class IdxImages final : public ImageSource {
 public:
  explicit IdxImages(IdxSplit split) : split_(std::move(split)) {}

  int64_t size() const override { return split_.labels.shape[0]; }
  ImageShape shape() const override { return image_shape_of(split_.images); }
  int64_t label(int64_t index) const override { return bytes_of(split_.labels)[checked(index)]; }
  std::span<const uint8_t> pixels(int64_t index, std::vector<uint8_t>&) const override {
    const int64_t count = shape().count();
    return bytes_of(split_.images).subspan(checked(index) * count, count);
  }

 private:
  int64_t checked(int64_t index) const {
    if (index < 0 || index >= size()) fail(split_.images.name, ": has no image ", index);
    return index;
  }

  IdxSplit split_;
};

void check_split(const IdxSplit& split) {
  const auto& [images, labels] = split;
  if (images.shape.rank() < 3) {
    refuse_input(images.name, ": has shape ", images.shape, ", and images need [count, height, ",
                 "width]. Check that the image and label files are not swapped.");
  }
  if (labels.shape.rank() != 1) {
    refuse_input(labels.name, ": has shape ", labels.shape, ", and labels need [count]. ",
                 "Check that the image and label files are not swapped.");
  }
  if (images.shape.count() == 0) {
    refuse_input(images.name, ": is empty: its shape is ", images.shape,
                 ". Each split needs at least one image.");
  }
  if (image_shape_of(images).channels > kMaxChannels) {
    refuse_input(images.name, ": has shape ", images.shape, ". Save colour images as [count, ",
                 "height, width, channels], with at most ", kMaxChannels, " channels.");
  }
  if (images.shape[0] != labels.shape[0]) {
    refuse_input(labels.name, ": has ", with_commas(labels.shape[0]), " labels, and ", images.name,
                 " has ", with_commas(images.shape[0]),
                 " images. Use files from the same split of one data set.");
  }
}

// The sums are integers, so the result is the same on every machine.
void measure_channels(const IdxArray& images, ImageSplits& splits) {
  const std::span<const uint8_t> pixels = bytes_of(images);
  const int64_t channels = splits.shape.channels;
  const double count = static_cast<double>(pixels.size()) / static_cast<double>(channels);
  const auto scaled = [](double value) { return std::round(value / 255 * 1000) / 1000; };
  for (int64_t channel = 0; channel < channels; ++channel) {
    int64_t sum = 0;
    int64_t squares = 0;
    for (int64_t i = channel; i < std::ssize(pixels); i += channels) {
      sum += pixels[i];
      squares += pixels[i] * pixels[i];
    }
    const double mean = static_cast<double>(sum) / count;
    const double variance = std::max(static_cast<double>(squares) / count - mean * mean, 0.0);
    const double deviation = scaled(std::sqrt(variance));
    splits.mean.push_back(scaled(mean));
    splits.std.push_back(deviation > 0 ? deviation : 1);  // A flat channel is only centred.
  }
}

std::string fingerprint(const IdxSplit& split) {
  return concat_text(split.images.shape, sha256(split.images.elements),
                     sha256(split.labels.elements));
}

}  // namespace

ImageSplits make_idx_splits(IdxSplit train, IdxSplit test) {
  check_split(train);
  check_split(test);
  ImageSplits splits{.shape = image_shape_of(train.images)};
  if (image_shape_of(test.images) != splits.shape) {
    refuse_input(test.images.name, ": has shape ", test.images.shape, ", and ", train.images.name,
                 " has ", train.images.shape, ". Training and test images must be the same size.");
  }
  splits.classes = 1 + std::ranges::max(bytes_of(train.labels));
  if (const int64_t label = std::ranges::max(bytes_of(test.labels)); label >= splits.classes) {
    refuse_input(test.labels.name, ": has the label ", label, ", and those of ", train.labels.name,
                 " end at ", splits.classes - 1, ". Check that the two belong to one data set.");
  }
  measure_channels(train.images, splits);
  splits.checksum = sha256(fingerprint(train) + fingerprint(test));
  splits.train = std::make_shared<IdxImages>(std::move(train));
  splits.test = std::make_shared<IdxImages>(std::move(test));
  return splits;
}

}  // namespace coppice::data
