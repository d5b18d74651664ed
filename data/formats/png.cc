#include <png.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <new>

#include "data/formats/image_file.h"

namespace coppice::data {
namespace {

constexpr int64_t kChannels = 3;

class Decoder {
 public:
  Decoder(const std::string& name, Bytes file)
      : name_(name),
        unread_(file),
        png_(png_create_read_struct(PNG_LIBPNG_VER_STRING, this, on_error, on_warning)),
        info_(png_create_info_struct(png_)) {}
  Decoder(const Decoder&) = delete;
  Decoder& operator=(const Decoder&) = delete;
  ~Decoder() { png_destroy_read_struct(&png_, &info_, nullptr); }

  ImageSize read_header() {
    if (info_ == nullptr) throw std::bad_alloc();
    call([this] {
      png_set_read_fn(png_, this, on_read);
      png_set_user_limits(png_, PNG_UINT_31_MAX, PNG_UINT_31_MAX);  // Ours is on their product.
      // Text and colour profiles are passed over without being inflated.
      png_set_keep_unknown_chunks(png_, PNG_HANDLE_CHUNK_NEVER, nullptr, -1);
      png_read_info(png_, info_);
    });
    const ImageSize size{png_get_image_height(png_, info_), png_get_image_width(png_, info_)};
    check_pixel_limit(name_, size);
    return size;
  }

  // Keeps only the region's rows. It inflates them all, since the checksums come last.
  ImageView read(ImageSize size, const Region& region, std::vector<uint8_t>& pixels) {
    const bool has_alpha = (png_get_color_type(png_, info_) & PNG_COLOR_MASK_ALPHA) != 0 ||
                           png_get_valid(png_, info_, PNG_INFO_tRNS) != 0;
    const int64_t row_bytes = size.width * (has_alpha ? 4 : kChannels);
    uint8_t* const buffer = room_for(region.height * row_bytes, pixels);
    call([&] {
      png_set_expand(png_);
      png_set_strip_16(png_);
      png_set_gray_to_rgb(png_);
      const int passes = png_set_interlace_handling(png_);
      png_read_update_info(png_, info_);
      if (png_get_channels(png_, info_) * size.width != row_bytes) png_error(png_, "invalid tRNS");
      for (int pass = 0; pass < passes; ++pass) {
        for (int64_t y = -region.top; y < size.height - region.top; ++y) {
          const bool is_kept = y >= 0 && y < region.height;
          png_read_row(png_, is_kept ? buffer + y * row_bytes : nullptr, nullptr);
        }
      }
    });
    if (has_alpha) lay_over_white(buffer, region.height * size.width);
    return view_of_region(buffer, {region.height, size.width}, kChannels,
                          {0, region.left, region.height, region.width});
  }

 private:
  // libpng reports an error by jumping back here, past any destructor: `calls` must own nothing.
  void call(const std::function<void()>& calls) {
    if (setjmp(png_jmpbuf(png_)) != 0) {
      refuse_damaged(name_, "PNG", message_.data());
    }
    calls();
  }

  static void on_error(png_structp png, png_const_charp message) {
    auto& text = static_cast<Decoder*>(png_get_error_ptr(png))->message_;
    std::snprintf(text.data(), text.size(), "%s", message);
    png_longjmp(png, 1);
  }

  static void on_warning(png_structp, png_const_charp) {}

  static void on_read(png_structp png, png_bytep output, size_t bytes) {
    Bytes& unread = static_cast<Decoder*>(png_get_io_ptr(png))->unread_;
    if (bytes > unread.size()) png_error(png, "it is truncated");
    std::copy_n(unread.begin(), bytes, output);
    unread = unread.subspan(bytes);
  }

  const std::string& name_;
  Bytes unread_;
  std::array<char, 200> message_{};
  png_structp png_;
  png_infop info_;
};

}  // namespace

ImageView decode_png(const std::string& name, Bytes file, const ChooseRegion& choose,
                     std::vector<uint8_t>& pixels) {
  Decoder decoder(name, file);
  const ImageSize size = decoder.read_header();
  const Region region = choose(size).region;
  check_region(region, size);
  return decoder.read(size, region, pixels);
}

ImageSize png_size(const std::string& name, Bytes file) {
  return Decoder(name, file).read_header();
}

}  // namespace coppice::data
