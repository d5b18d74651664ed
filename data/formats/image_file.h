#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/text.h"
#include "data/image_source.h"
#include "data/transforms/image_view.h"

// Image files, told apart by their content. jpeg.cc, png.cc, tiff.cc, webp.cc and bitmaps.cc hold
// the codecs.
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

[[noreturn]] void refuse_damaged(const std::string& name, const char* format, const char* cause);

// Throws BadImage for an image of no pixels, or of over kMaxImagePixels.
void check_pixel_limit(const std::string& name, ImageSize size);

bool is_jpeg(Bytes file);
bool is_png(Bytes file);
bool is_tiff(Bytes file);
bool is_webp(Bytes file);

// In place, from RGBA to RGB. Dropping alpha would show whatever colour the transparent pixels
// happen to have, which is mostly black, like the drawing on them.
void lay_over_white(uint8_t* pixels, int64_t count);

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

// These decode all of a file's first image as decode_png() would, into `pixels` unless that is
// null.
ImageSize read_bmp(const std::string& name, Bytes file, std::vector<uint8_t>* pixels);
ImageSize read_netpbm(const std::string& name, Bytes file, std::vector<uint8_t>* pixels);
ImageSize read_tiff(const std::string& name, Bytes file, std::vector<uint8_t>* pixels);
ImageSize read_webp(const std::string& name, Bytes file, std::vector<uint8_t>* pixels);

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
