#include <tiffio.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstring>
#include <memory>

#include "data/formats/image_file.h"

namespace coppice::data {
namespace {

class Decoder {
 public:
  Decoder(const std::string& name, Bytes file) : name_(name), file_(file) {
    // Handlers of its own keep it off stderr, and apart from other threads' decoders.
    const std::unique_ptr<TIFFOpenOptions, decltype(&TIFFOpenOptionsFree)> options(
        TIFFOpenOptionsAlloc(), TIFFOpenOptionsFree);
    TIFFOpenOptionsSetErrorHandlerExtR(options.get(), on_error, this);
    TIFFOpenOptionsSetWarningHandlerExtR(options.get(), on_warning, nullptr);
    TIFFOpenOptionsSetMaxSingleMemAlloc(options.get(), kMaxImageFileBytes);
    tiff_.reset(TIFFClientOpenExt("", "r", this, on_read, on_read, on_seek, on_close, on_size,
                                  on_map, on_unmap, options.get()));
    require(tiff_ != nullptr);
    size_ = {tag<uint32_t>(TIFFTAG_IMAGELENGTH), tag<uint32_t>(TIFFTAG_IMAGEWIDTH)};
    check_pixel_limit(name, size_);
  }
  Decoder(const Decoder&) = delete;
  Decoder& operator=(const Decoder&) = delete;

  ImageSize size() const { return size_; }

  void read(std::vector<uint8_t>& pixels) {
    const int kind = tag(TIFFTAG_PHOTOMETRIC);
    const int bits = tag(TIFFTAG_BITSPERSAMPLE);
    const int samples = tag(TIFFTAG_SAMPLESPERPIXEL);
    const bool is_grey = kind == PHOTOMETRIC_MINISBLACK || kind == PHOTOMETRIC_MINISWHITE;
    const bool is_cmyk = kind == PHOTOMETRIC_SEPARATED;
    const int colours = is_grey || kind == PHOTOMETRIC_PALETTE ? 1 : (is_cmyk ? 4 : 3);
    const int alpha = samples > colours && !is_cmyk ? kind_of_alpha() : 0;
    const int most_samples = colours == 1 ? 1 + (alpha != 0) : 6;
    if (bits > 16 || tag(TIFFTAG_SAMPLEFORMAT) != SAMPLEFORMAT_UINT || samples < colours ||
        samples > most_samples) {
      refuse_image(
          "{}: is a TIFF file of signed, 32-bit or floating-point samples, or of bands that are no "
          "colours. Save it as grey or RGB, of 8 or 16 bits.",
          name_);
    }
    const int64_t count = size_.height * size_.width;
    const bool is_tiled = TIFFIsTiled(tiff()) != 0;
    const uint64_t piece_bytes = is_tiled ? TIFFTileSize64(tiff()) : TIFFStripSize64(tiff());
    const uint64_t pieces = is_tiled ? TIFFNumberOfTiles(tiff()) : TIFFNumberOfStrips(tiff());
    require(piece_bytes > 0 && pieces > 0);
    if (piece_bytes > std::min<uint64_t>(kMaxImageFileBytes, ((64 << 20) + 48 * count) / pieces)) {
      refuse_damaged(name_, "TIFF", "its tiles or strips are far too large");
    }
    uint8_t* const image = room_for(4 * count, pixels);
    if (bits % 8 != 0 || !(is_grey || is_cmyk || kind == PHOTOMETRIC_RGB)) {
      // Palettes, few bits and YCbCr. Asking for the file's own orientation leaves it as stored.
      require(TIFFReadRGBAImageOriented(tiff(), size_.width, size_.height,
                                        reinterpret_cast<uint32_t*>(image),
                                        tag(TIFFTAG_ORIENTATION), /*stop_on_error=*/1) != 0);
    } else {
      // That call would take any fourth band for alpha, and round otherwise than Pillow.
      read_samples(colours + (alpha != 0), piece_bytes, image);
      for (int64_t i = 0; i < count; ++i) make_rgba(kind, alpha, image + 4 * i);
    }
    lay_over_white(image, count);
  }

 private:
  TIFF* tiff() const { return tiff_.get(); }

  template <class Value = uint16_t>
  Value tag(uint32_t number) const {
    Value value = 0;
    TIFFGetFieldDefaulted(tiff(), number, &value);
    return value;
  }

  int kind_of_alpha() const {
    uint16_t count = 0;
    const uint16_t* kinds = nullptr;
    TIFFGetFieldDefaulted(tiff(), TIFFTAG_EXTRASAMPLES, &count, &kinds);
    return count > 0 ? kinds[0] : EXTRASAMPLE_UNSPECIFIED;
  }

  // Puts the high bytes of each pixel's first `wanted` samples in its four bytes of `image`.
  void read_samples(int wanted, uint64_t piece_bytes, uint8_t* image) {
    const bool is_tiled = TIFFIsTiled(tiff()) != 0;
    const bool has_planes = tag(TIFFTAG_PLANARCONFIG) == PLANARCONFIG_SEPARATE;
    const int64_t rows = tag<uint32_t>(is_tiled ? TIFFTAG_TILELENGTH : TIFFTAG_ROWSPERSTRIP);
    const int64_t columns = is_tiled ? tag<uint32_t>(TIFFTAG_TILEWIDTH) : size_.width;
    const int64_t bytes = tag(TIFFTAG_BITSPERSAMPLE) / 8;
    const int64_t step = bytes * (has_planes ? 1 : tag(TIFFTAG_SAMPLESPERPIXEL));
    std::vector<uint8_t> piece(piece_bytes);
    for (int plane = 0; plane < (has_planes ? wanted : 1); ++plane) {
      for (int64_t top = 0; top < size_.height; top += rows) {
        for (int64_t left = 0; left < size_.width; left += columns) {
          const int64_t height = std::min(rows, size_.height - top);
          const int64_t width = std::min(columns, size_.width - left);
          const tmsize_t got =
              is_tiled ? TIFFReadTile(tiff(), piece.data(), left, top, 0, plane)
                       : TIFFReadEncodedStrip(tiff(), TIFFComputeStrip(tiff(), top, plane),
                                              piece.data(), -1);
          require(got >= height * columns * step);
          for (int64_t y = 0; y < height; ++y) {
            const uint8_t* from = &piece[y * columns * step + bytes - 1];
            uint8_t* const to = image + 4 * ((top + y) * size_.width + left) + plane;
            for (int64_t x = 0; x < width; ++x) {
              for (int i = 0; i < (has_planes ? 1 : wanted); ++i)
                to[4 * x + i] = from[x * step + i * bytes];
            }
          }
        }
      }
    }
  }

  static void make_rgba(int kind, int alpha, uint8_t* pixel) {
    if (kind == PHOTOMETRIC_SEPARATED) {
      for (int i = 0; i < 3; ++i) pixel[i] = ((255 - pixel[i]) * (255 - pixel[3]) + 127) / 255;
    } else if (kind != PHOTOMETRIC_RGB) {
      pixel[3] = pixel[1];
      std::memset(pixel, kind == PHOTOMETRIC_MINISWHITE ? 255 - pixel[0] : pixel[0], 3);
    }
    if (alpha == EXTRASAMPLE_UNSPECIFIED) pixel[3] = 255;
    if (alpha != EXTRASAMPLE_ASSOCALPHA || pixel[3] == 0) return;
    for (int i = 0; i < 3; ++i) pixel[i] = std::min(pixel[i] * 255 / pixel[3], 255);
  }

  void require(bool has_worked) const {
    if (!has_worked) refuse_damaged(name_, "TIFF", message_.data());
  }

  static int on_error(TIFF*, void* self, const char*, const char* format, va_list arguments) {
    auto& text = static_cast<Decoder*>(self)->message_;
    std::vsnprintf(text.data(), text.size(), format, arguments);
    return 1;
  }

  static int on_warning(TIFF*, void*, const char*, const char*, va_list) { return 1; }

  static tmsize_t on_read(thandle_t handle, void* output, tmsize_t bytes) {
    Decoder& self = *static_cast<Decoder*>(handle);
    if (self.position_ >= self.file_.size()) return 0;
    const size_t count =
        text_of(self.file_).copy(static_cast<char*>(output), bytes, self.position_);
    self.position_ += count;
    return static_cast<tmsize_t>(count);
  }

  static toff_t on_seek(thandle_t handle, toff_t offset, int from) {
    toff_t& position = static_cast<Decoder*>(handle)->position_;
    return position =
               offset + (from == SEEK_SET ? 0 : (from == SEEK_CUR ? position : on_size(handle)));
  }

  static toff_t on_size(thandle_t handle) { return static_cast<Decoder*>(handle)->file_.size(); }
  static int on_close(thandle_t) { return 0; }
  static void on_unmap(thandle_t, void*, toff_t) {}

  static int on_map(thandle_t handle, void** start, toff_t* size) {
    *start = const_cast<uint8_t*>(static_cast<Decoder*>(handle)->file_.data());
    *size = on_size(handle);
    return 1;
  }

  const std::string& name_;
  Bytes file_;
  toff_t position_ = 0;
  std::array<char, 200> message_{"it is truncated"};
  std::unique_ptr<TIFF, decltype(&TIFFClose)> tiff_{nullptr, TIFFClose};
  ImageSize size_;
};

}  // namespace

ImageSize read_tiff(const std::string& name, Bytes file, std::vector<uint8_t>* pixels) {
  Decoder decoder(name, file);
  if (pixels != nullptr) decoder.read(*pixels);
  return decoder.size();
}

}  // namespace coppice::data
