#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/text.h"
#include "data/image_source.h"
#include "data/transforms/image_view.h"

// JPEG and PNG files, told apart by their content. jpeg.cc and png.cc hold the two codecs.
namespace coppice::data {

using Bytes = std::span<const uint8_t>;

inline constexpr int64_t kMaxImagePixels = int64_t{1} << 27;
inline constexpr int64_t kMaxImageFileBytes = int64_t{1} << 30;

inline Bytes bytes_of(std::string_view text) {
  return {reinterpret_cast<const uint8_t*>(text.data()), text.size()};
}
inline std::string_view text_of(Bytes bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

template <class... Args>
[[noreturn]] void refuse_image(fmt::format_string<Args...> format, Args&&... args) {
  throw BadImage(fmt::format(format, std::forward<Args>(args)...));
}

// Throws BadImage for an image of over kMaxImagePixels.
void check_pixel_limit(const std::string& name, ImageSize size);

bool is_jpeg(Bytes file);
bool is_png(Bytes file);

// The next three throw BadImage. The result points into `buffer`.
Bytes read_image_file(const std::string& path, std::vector<uint8_t>& buffer);

// As RGB, and upright: `choose` sees the image as a viewer shows it.
ImageView decode_image(const std::string& name, Bytes file, const ChooseRegion& choose,
                       std::vector<uint8_t>& pixels);

ImageSize size_of_image(const std::string& name, Bytes file);

// Any PNG file as 8-bit RGB, at full scale. What is transparent is laid over white. As in Pillow,
// gamma is ignored. 16-bit samples keep their high byte. Throws BadImage.
ImageView decode_png(const std::string& name, Bytes file, const ChooseRegion& choose,
                     std::vector<uint8_t>& pixels);

// Reads only the header.
ImageSize png_size(const std::string& name, Bytes file);

// Decodes as little as will cover the chosen region, to 3 channels, or to 1 for grey. Grey, CMYK
// and YCCK files are converted as Pillow converts them. Throws BadImage.
ImageView decode_jpeg(const std::string& name, Bytes file, int64_t channels,
                      const ChooseRegion& choose, std::vector<uint8_t>& pixels);

struct JpegHeader {
  ImageSize size;
  bool is_baseline = false;  // One scan of Huffman codes: the quickest kind to decode.
};

JpegHeader read_jpeg_header(const std::string& name, Bytes file);

struct JpegSettings {
  int quality = 90;
  bool halves_colour = true;  // 4:2:0, which halves the blocks to decode. Otherwise 4:4:4.
};

// A baseline JPEG file of an image with 1 or 3 channels.
std::string encode_jpeg(const ImageView& image, const JpegSettings& settings);

}  // namespace coppice::data
