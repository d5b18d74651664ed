#include "data/formats/idx_array.h"

#include <algorithm>

#include "base/error.h"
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
    refuse_input(name, ": is truncated: it ends inside its header. Download or copy it again.");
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
    refuse_input(name, ": is not an IDX file, plain or gzipped. A failed download can leave a web ",
                 "page or a Git LFS pointer in its place: download it again.");
  }
  if (type != kUnsignedByte) {
    refuse_input(name, ": holds IDX elements of type ", type,
                 ". Save it as unsigned bytes, which are type ", kUnsignedByte, '.');
  }
  if (axes < 1 || axes > kMaxAxes) {
    refuse_input(name, ": has ", axes, " axes. Labels need 1, and images 3 or 4.");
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
    refuse_input(name, ": its header gives the shape ", array.shape, ", over the limit of ",
                 readable_bytes(kMaxIdxBytes), ". Download it again, or use a smaller set.");
  }
  // Asking for one byte more finds surplus data, and takes gzip as far as its checksum.
  const int64_t expected = array.shape.count();
  reader.append_to(array.elements, expected + 1);
  if (std::ssize(array.elements) < expected) {
    refuse_input(name, ": is truncated: shape ", array.shape, " needs ", with_commas(expected),
                 " bytes, and it has ", with_commas(std::ssize(array.elements)),
                 ". Download or copy it again.");
  }
  if (std::ssize(array.elements) > expected) {
    refuse_input(name, ": has more than the ", with_commas(expected), " bytes that shape ",
                 array.shape, " needs. Download or copy it again.");
  }
  return array;
}

}  // namespace coppice::data
