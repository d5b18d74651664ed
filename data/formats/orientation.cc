#include "data/formats/orientation.h"

#include <algorithm>
#include <array>
#include <utility>

#include "data/formats/image_file.h"

namespace coppice::data {
namespace {

using namespace std::string_view_literals;

constexpr std::string_view kExifMark = "Exif\0\0"sv;

// As much of it as there is.
std::string_view part_of(std::string_view bytes, size_t start, size_t count) {
  return bytes.substr(std::min(start, bytes.size()), count);
}

size_t number_in(std::string_view bytes, bool is_big_endian = true) {
  size_t number = 0;
  for (size_t i = 0; i < bytes.size(); ++i) {
    number = number << 8 | static_cast<uint8_t>(bytes[is_big_endian ? i : bytes.size() - 1 - i]);
  }
  return number;
}

// A segment is 0xff, its kind, its length and its content. EXIF comes before the first scan.
std::string_view exif_of_jpeg(std::string_view file) {
  for (size_t at = 2; (at = file.find('\xff', at)) < file.size() - 1 && file[at + 1] != '\xda';) {
    if (file[at + 1] == '\xff') {  // Padding.
      ++at;
      continue;
    }
    const size_t length = number_in(part_of(file, at + 2, 2));
    const std::string_view content = part_of(part_of(file, at + 2, length), 2, length);
    if (file[at + 1] == '\xe1' && content.starts_with(kExifMark)) return content;
    at += 2 + length;
  }
  return {};
}

// A chunk is its length, its kind, its content and a checksum. EXIF may come after the pixels,
// where libpng would find it only once they were decoded.
std::string_view exif_of_png(std::string_view file) {
  for (size_t at = 8; at < file.size();) {
    const size_t length = number_in(part_of(file, at, 4));
    if (part_of(file, at + 4, 4) == "eXIf") return part_of(file, at + 8, length);
    at += 12 + length;
  }
  return {};
}

// A chunk is its kind, its length, and its content padded to an even length.
std::string_view exif_of_webp(std::string_view file) {
  for (size_t at = 12; at < file.size();) {
    const size_t length = number_in(part_of(file, at + 4, 4), /*is_big_endian=*/false);
    if (part_of(file, at, 4) == "EXIF") return part_of(file, at + 8, length);
    at += 8 + length + length % 2;
  }
  return {};
}

std::string_view exif_of(Bytes file) {
  if (is_jpeg(file)) return exif_of_jpeg(text_of(file));
  if (is_png(file)) return exif_of_png(text_of(file));
  if (is_webp(file)) return exif_of_webp(text_of(file));
  return is_tiff(file) ? text_of(file) : std::string_view();
}

// EXIF is laid out as TIFF is: a byte order, and the place of a table. Each tag there has a number,
// a type, a count and a value. The last two take 4 bytes, or 8 in BigTIFF.
size_t orientation_tag(std::string_view exif) {
  constexpr size_t kTag = 0x112;
  constexpr size_t kLongType = 4;
  if (exif.starts_with(kExifMark)) exif.remove_prefix(kExifMark.size());
  const auto number = [&](size_t at, size_t bytes) {
    return number_in(part_of(exif, at, bytes), exif.starts_with("MM"));
  };
  const size_t word = number(2, 2) == '+' ? 8 : 4;
  const size_t table = std::min(number(word, word), exif.size());
  const size_t count_bytes = word == 8 ? 8 : 2;
  const size_t step = 4 + 2 * word;
  const size_t end = std::min(table + count_bytes + step * number(table, count_bytes), exif.size());
  for (size_t at = table + count_bytes; at + step <= end; at += step) {
    if (number(at, 2) == kTag) return number(at + 4 + word, number(at + 2, 2) == kLongType ? 4 : 2);
  }
  return 0;
}

// For a Region or a Box, in an image of this size.
template <class Rectangle>
Rectangle mirrored(Rectangle part, ImageSize size, const Orientation& orientation) {
  if (orientation.mirrors_rows) part.top = size.height - part.top - part.height;
  if (orientation.mirrors_columns) part.left = size.width - part.left - part.width;
  return part;
}

template <class Rectangle>
Rectangle transposed(const Rectangle& part, const Orientation& orientation) {
  return orientation.transposes ? Rectangle{part.left, part.top, part.width, part.height} : part;
}

}  // namespace

Orientation Orientation::of(Bytes file) {
  static constexpr auto kByTag = std::to_array<Orientation>({{},  // No tag.
                                                             {false, false, false},
                                                             {false, true, false},
                                                             {true, true, false},
                                                             {true, false, false},
                                                             {false, false, true},
                                                             {true, false, true},
                                                             {true, true, true},
                                                             {false, true, true}});
  const size_t tag = orientation_tag(exif_of(file));
  return tag < kByTag.size() ? kByTag[tag] : Orientation();
}

ImageSize Orientation::upright(ImageSize stored) const {
  return transposes ? ImageSize{stored.width, stored.height} : stored;
}

RegionRequest Orientation::as_stored(const RegionRequest& request, ImageSize stored) const {
  check_region(request.region, upright(stored));
  RegionRequest result{mirrored(transposed(request.region, *this), stored, *this),
                       request.at_least};
  if (transposes) std::swap(result.at_least.height, result.at_least.width);
  return result;
}

ImageView Orientation::upright(const ImageView& stored, std::vector<uint8_t>& pixels) const {
  if (is_upright()) return stored;
  const int64_t channels = stored.channels;
  const ImageSize stored_size{stored.height, stored.width};
  const ImageSize size = upright(stored_size);
  const std::vector<uint8_t> source = copy_of_pixels(stored);
  uint8_t* const result = room_for(std::ssize(source), pixels);
  for (int64_t y = 0; y < size.height; ++y) {
    for (int64_t x = 0; x < size.width; ++x) {
      const Region from = mirrored(transposed(Region{y, x, 1, 1}, *this), stored_size, *this);
      const uint8_t* const pixel = &source[(from.top * stored.width + from.left) * channels];
      for (int64_t i = 0; i < channels; ++i) result[(y * size.width + x) * channels + i] = pixel[i];
    }
  }
  return {.pixels = result,
          .height = size.height,
          .width = size.width,
          .channels = channels,
          .row_bytes = size.width * channels,
          .box = transposed(mirrored(stored.box, stored_size, *this), *this)};
}

}  // namespace coppice::data
