#include "data/formats/idx.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/sha256.h"
#include "base/text.h"
#include "data/formats/gzip_reader.h"
#include "data/formats/image_file.h"
#include "data/formats/statistics.h"

namespace coppice::data {
namespace {

constexpr int kUnsignedByte = 0x08;
constexpr int kInt32 = 0x0c;
constexpr int kLastElementType = 0x0e;
constexpr int kMaxAxes = 4;

uint32_t read_word(GzipReader& reader, const std::string& name) {
  std::string bytes;
  reader.append_to(bytes, 4);
  if (bytes.size() < 4) {
    refuse_fmt("{}: is truncated: it ends inside its header. Download or copy it again.", name);
  }
  uint32_t word = 0;
  for (const char byte : bytes) word = word << 8 | static_cast<uint8_t>(byte);
  return word;
}

// A table of 32-bit numbers has their bytes as a third axis.
Shape read_shape(GzipReader& reader, const std::string& name, bool& is_table) {
  const uint32_t magic = read_word(reader, name);
  const uint32_t type = magic >> 8;
  const uint32_t axes = magic & 0xff;
  if (type < kUnsignedByte || type > kLastElementType) {
    refuse_fmt(
        "{}: is not an IDX file, plain or gzipped. A failed download can leave a web page or a Git "
        "LFS pointer in its place: download it again.",
        name);
  }
  is_table = type == kInt32 && axes == 2;
  if (type != kUnsignedByte && !is_table) {
    refuse_fmt("{}: holds IDX elements of type {}. Save it as unsigned bytes, which are type {}.",
               name, type, kUnsignedByte);
  }
  if (axes < 1 || axes > kMaxAxes) {
    refuse_fmt("{}: has {} axes. Labels need 1, and images 3 or 4.", name, axes);
  }
  Shape shape;
  for (uint32_t axis = 0; axis < axes; ++axis) shape.push_back(read_word(reader, name));
  if (is_table) shape.push_back(4);
  return shape;
}

// QMNIST's labels are the first column of such a table.
void keep_first_column(IdxArray& table) {
  std::string labels;
  for (int64_t at = 0; at < std::ssize(table.elements); at += 4 * table.shape[1]) {
    if (table.elements.compare(at, 3, "\0\0\0", 3) != 0) {
      refuse_fmt("{}: has a label outside 0 to 255. Save the labels as unsigned bytes.",
                 table.name);
    }
    labels += table.elements[at + 3];
  }
  table = {table.name, {std::ssize(labels)}, labels};
}

bool is_within_limit(const Shape& shape) {
  int64_t room = kMaxIdxBytes;
  for (const int64_t size : shape) room /= std::max<int64_t>(size, 1);
  return room > 0;
}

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

IdxArray parse_idx(const std::string& name, std::string_view file) {
  GzipReader reader(name, file);
  bool is_table = false;
  IdxArray array{name, read_shape(reader, name, is_table)};
  if (!is_within_limit(array.shape)) {
    refuse_fmt(
        "{}: its header gives the shape {}, over the limit of {}. Download it again, or use a "
        "smaller set.",
        name, array.shape, readable_bytes(kMaxIdxBytes));
  }
  // Asking for one byte more finds surplus data, and takes gzip as far as its checksum.
  const int64_t expected = array.shape.count();
  reader.append_to(array.elements, expected + 1);
  if (std::ssize(array.elements) < expected) {
    refuse_fmt(
        "{}: is truncated: shape {} needs {} bytes, and it has {}. Download or copy it again.",
        name, array.shape, with_commas(expected), with_commas(std::ssize(array.elements)));
  }
  if (std::ssize(array.elements) > expected) {
    refuse_fmt("{}: has more than the {} bytes that shape {} needs. Download or copy it again.",
               name, with_commas(expected), array.shape);
  }
  if (is_table) keep_first_column(array);
  return array;
}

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
