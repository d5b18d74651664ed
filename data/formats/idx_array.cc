#include "data/formats/idx_array.h"

#include <algorithm>

#include "base/text.h"
#include "data/formats/gzip_reader.h"

namespace coppice::data {
namespace {

constexpr int kUnsignedByte = 0x08;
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

Shape read_shape(GzipReader& reader, const std::string& name) {
  const uint32_t magic = read_word(reader, name);
  const uint32_t type = magic >> 8;
  const uint32_t axes = magic & 0xff;
  if (type < kUnsignedByte || type > kLastElementType) {
    refuse_fmt(
        "{}: is not an IDX file, plain or gzipped. A failed download can leave a web page or a Git "
        "LFS pointer in its place: download it again.",
        name);
  }
  if (type != kUnsignedByte) {
    refuse_fmt("{}: holds IDX elements of type {}. Save it as unsigned bytes, which are type {}.",
               name, type, kUnsignedByte);
  }
  if (axes < 1 || axes > kMaxAxes) {
    refuse_fmt("{}: has {} axes. Labels need 1, and images 3 or 4.", name, axes);
  }
  Shape shape;
  for (uint32_t axis = 0; axis < axes; ++axis) shape.push_back(read_word(reader, name));
  return shape;
}

bool is_within_limit(const Shape& shape) {
  int64_t room = kMaxIdxBytes;
  for (const int64_t size : shape) room /= std::max<int64_t>(size, 1);
  return room > 0;
}

}  // namespace

IdxArray parse_idx(const std::string& name, std::string_view file) {
  GzipReader reader(name, file);
  IdxArray array{name, read_shape(reader, name)};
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
  return array;
}

}  // namespace coppice::data
