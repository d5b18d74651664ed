#include "data/formats/idx_images.h"

#include <algorithm>
#include <utility>

#include "base/sha256.h"
#include "base/text.h"
#include "data/formats/decoding.h"
#include "data/formats/pixel_moments.h"

namespace coppice::data {
namespace {

constexpr int64_t kMaxChannels = 4;

Bytes bytes_of(const IdxArray& array) { return data::bytes_of(array.elements); }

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
  uint64_t fingerprint(int64_t index) const override {
    std::vector<uint8_t> unused;
    return std::hash<std::string_view>()(text_of(pixels(index, unused)));
  }

 private:
  int64_t checked(int64_t index) const {
    if (index < 0 || index >= size()) fail_fmt("{}: has no image {}", split_.images.name, index);
    return index;
  }

  IdxSplit split_;
};

void check_split(const IdxSplit& split) {
  const auto& [images, labels] = split;
  if (images.shape.rank() < 3) {
    refuse_fmt(
        "{}: has shape {}, and images need [count, height, width]. Check that the image and label "
        "files are not swapped.",
        images.name, images.shape);
  }
  if (labels.shape.rank() != 1) {
    refuse_fmt(
        "{}: has shape {}, and labels need [count]. Check that the image and label files are not "
        "swapped.",
        labels.name, labels.shape);
  }
  if (images.shape.count() == 0) {
    refuse_fmt("{}: is empty: its shape is {}. Each split needs at least one image.", images.name,
               images.shape);
  }
  if (image_shape_of(images).channels > kMaxChannels) {
    refuse_fmt(
        "{}: has shape {}. Save colour images as [count, height, width, channels], with at most {} "
        "channels.",
        images.name, images.shape, kMaxChannels);
  }
  if (images.shape[0] != labels.shape[0]) {
    refuse_fmt(
        "{}: has {} labels, and {} has {} images. Use files from the same split of one data set.",
        labels.name, with_commas(labels.shape[0]), images.name, with_commas(images.shape[0]));
  }
}

std::string digest_of(const IdxSplit& split) {
  return fmt::format("{}{}{}", split.images.shape, sha256(split.images.elements),
                     sha256(split.labels.elements));
}

}  // namespace

ImageSplits make_idx_splits(IdxSplit train, IdxSplit test, int64_t least_classes) {
  check_split(train);
  check_split(test);
  ImageSplits splits{.shape = image_shape_of(train.images)};
  if (image_shape_of(test.images) != splits.shape) {
    refuse_fmt("{}: has shape {}, and {} has {}. Training and test images must be the same size.",
               test.images.name, test.images.shape, train.images.name, train.images.shape);
  }
  splits.classes = std::max<int64_t>(least_classes, 1 + std::ranges::max(bytes_of(train.labels)));
  if (const int64_t label = std::ranges::max(bytes_of(test.labels)); label >= splits.classes) {
    refuse_fmt(
        "{}: has the label {}, and those of {} end at {}. Check that the two belong to one data "
        "set.",
        test.labels.name, label, train.labels.name, splits.classes - 1);
  }
  PixelMoments moments(splits.shape.channels);
  moments.add(bytes_of(train.images));
  moments.set_normalization(splits);
  splits.checksum = sha256(digest_of(train) + digest_of(test));
  splits.train = std::make_shared<IdxImages>(std::move(train));
  splits.test = std::make_shared<IdxImages>(std::move(test));
  return splits;
}

}  // namespace coppice::data
