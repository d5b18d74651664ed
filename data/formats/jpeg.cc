#include <algorithm>
#include <array>
#include <csetjmp>
#include <functional>
#include <new>

// clang-format off
#include <cstdio>  // jpeglib.h needs FILE and size_t.
#include <jpeglib.h>
#include <jerror.h>
// clang-format on

#include "base/text.h"
#include "data/formats/image_file.h"

namespace coppice::data {
namespace {

// libjpeg's error handler may not return, and an exception may not pass through C. So the handler
// jumps back to attempt(). As in Pillow, a file that ends before its pixels do is an error, and
// libjpeg fills in for any other damage that it only warns of.
class JpegErrors : public jpeg_error_mgr {
 public:
  JpegErrors();

  // False if libjpeg failed. The jump skips destructors, so `calls` must own nothing.
  [[nodiscard]] bool attempt(const std::function<void()>& calls);
  const char* message() const { return message_.data(); }
  bool ran_out_of_data() const { return ran_out_of_data_; }

 private:
  static void on_error(j_common_ptr codec);
  static void on_message(j_common_ptr codec, int level);

  std::jmp_buf resume_{};
  std::array<char, JMSG_LENGTH_MAX> message_{};
  bool ran_out_of_data_ = false;
};

JpegErrors::JpegErrors() : jpeg_error_mgr{} {
  jpeg_std_error(this);
  error_exit = on_error;
  emit_message = on_message;
}

bool JpegErrors::attempt(const std::function<void()>& calls) {
  if (setjmp(resume_) != 0) {
    if (msg_code == JERR_OUT_OF_MEMORY) throw std::bad_alloc();
    return false;
  }
  calls();
  return true;
}

void JpegErrors::on_error(j_common_ptr codec) {
  auto& errors = static_cast<JpegErrors&>(*codec->err);
  errors.format_message(codec, errors.message_.data());
  std::longjmp(errors.resume_, 1);
}

void JpegErrors::on_message(j_common_ptr codec, int) {
  auto& errors = static_cast<JpegErrors&>(*codec->err);
  switch (errors.msg_code) {
    case JWRN_JPEG_EOF: errors.ran_out_of_data_ = true; break;
    case JWRN_HIT_MARKER:
    case JWRN_MUST_RESYNC:
      if (errors.ran_out_of_data_) on_error(codec);
      break;
    default: break;
  }
}

constexpr int kMaxScans = 256;
// Colour is interpolated from its neighbours, which the edge of a crop would lack.
constexpr int64_t kColourMargin = 4;
constexpr int64_t kRowAlignment = 32;

// Each scan of a progressive file costs a pass over the whole image. Encoders write about ten.
bool has_too_many_scans(const jpeg_decompress_struct& jpeg) {
  return jpeg.input_scan_number > kMaxScans;
}

// libjpeg-turbo also offers the other eighths, but has no SIMD for them: they are slower than 1.
int64_t reduction_for(const RegionRequest& request) {
  const auto [region, least] = request;
  int64_t reduction = least.height > 0 && least.width > 0 ? 8 : 1;
  while (reduction > 1 &&
         (region.height < reduction * least.height || region.width < reduction * least.width)) {
    reduction /= 2;
  }
  return reduction;
}

// The pixels of the reduced image that the region touches.
Region reduced(const Region& region, int64_t reduction) {
  const auto round_up = [&](int64_t edge) { return (edge + reduction - 1) / reduction; };
  const int64_t top = region.top / reduction;
  const int64_t left = region.left / reduction;
  return {top, left, round_up(region.top + region.height) - top,
          round_up(region.left + region.width) - left};
}

Box box_after_reduction(const Region& region, int64_t reduction) {
  const auto scaled = [&](int64_t length) {
    return static_cast<double>(length) / static_cast<double>(reduction);
  };
  return {scaled(region.top % reduction), scaled(region.left % reduction), scaled(region.height),
          scaled(region.width)};
}

// In place. Like Photoshop, files store each ink inverted: 255 is none.
void cmyk_to_rgb(uint8_t* row, int64_t width) {
  for (int64_t x = 0; x < width; ++x) {
    const int white = row[4 * x + 3];
    for (int channel = 0; channel < 3; ++channel) {
      const int absorbed = ((255 - row[4 * x + channel]) * white + 127) / 255;
      row[3 * x + channel] = static_cast<uint8_t>(white - absorbed);
    }
  }
}

class Decoder {
 public:
  Decoder(const std::string& name, Bytes file) : name_(name), file_(file) { jpeg_.err = &errors_; }
  Decoder(const Decoder&) = delete;
  Decoder& operator=(const Decoder&) = delete;
  ~Decoder() { jpeg_destroy_decompress(&jpeg_); }

  JpegHeader read_header() {
    call([this] {
      jpeg_create_decompress(&jpeg_);
      jpeg_mem_src(&jpeg_, file_.data(), file_.size());
      jpeg_read_header(&jpeg_, TRUE);
    });
    const ImageSize size{jpeg_.image_height, jpeg_.image_width};
    check_pixel_limit(name_, size);
    return {size, !jpeg_.progressive_mode && !jpeg_.arith_code};
  }

  ImageView read(const RegionRequest& request, int64_t channels, std::vector<uint8_t>& pixels) {
    const bool is_cmyk = jpeg_.num_components == 4 && channels == 3;
    const int64_t reduction = reduction_for(request);
    jpeg_.out_color_space = is_cmyk ? JCS_CMYK : channels == 1 ? JCS_GRAYSCALE : JCS_RGB;
    jpeg_.scale_num = 1;
    jpeg_.scale_denom = reduction;
    start();

    const Region region = reduced(request.region, reduction);
    const int64_t first_column = crop_columns(region);
    const int64_t row_bytes =
        (int64_t{jpeg_.output_width} * jpeg_.output_components / kRowAlignment + 1) * kRowAlignment;
    // A file that may be cut short is read to its end, so that it fails whatever the region.
    const bool has_end_marker = text_of(file_).ends_with("\xff\xd9");
    const int64_t rows = has_end_marker ? region.height : jpeg_.output_height - region.top;
    uint8_t* const buffer = room_for(rows * row_bytes, pixels);
    read_rows(region.top, rows, buffer, row_bytes);

    uint8_t* const first = buffer + (region.left - first_column) * jpeg_.output_components;
    if (is_cmyk) {
      for (int64_t y = 0; y < region.height; ++y) cmyk_to_rgb(first + y * row_bytes, region.width);
    }
    return {.pixels = first,
            .height = region.height,
            .width = region.width,
            .channels = channels,
            .row_bytes = row_bytes,
            .box = box_after_reduction(request.region, reduction)};
  }

 private:
  void call(const std::function<void()>& calls) {
    if (errors_.attempt(calls)) return;
    if (errors_.ran_out_of_data()) refuse_as_truncated();
    if (has_too_many_scans(jpeg_)) {
      refuse_image("{}: has over {} JPEG scans. Save it again, or remove it.", name_, kMaxScans);
    }
    refuse_image("{}: is a damaged or unsupported JPEG file ({}). Replace or remove it.", name_,
                 errors_.message());
  }

  [[noreturn]] void refuse_as_truncated() const {
    refuse_image("{}: is a truncated JPEG file. Replace or remove it.", name_);
  }

  // A file of several scans is parsed whole here.
  void start() {
    monitor_.progress_monitor = [](j_common_ptr jpeg) {
      if (has_too_many_scans(*reinterpret_cast<j_decompress_ptr>(jpeg))) {
        jpeg->err->error_exit(jpeg);
      }
    };
    jpeg_.progress = &monitor_;
    call([this] { jpeg_start_decompress(&jpeg_); });
    if (errors_.ran_out_of_data()) refuse_as_truncated();
  }

  // Returns the first column that will be decoded, which libjpeg moves left to a block's edge.
  int64_t crop_columns(const Region& region) {
    const int64_t margin = jpeg_.max_h_samp_factor > 1 ? kColourMargin : 0;
    JDIMENSION left = std::max<int64_t>(region.left - margin, 0);
    JDIMENSION width =
        std::min<int64_t>(region.left + region.width + margin, jpeg_.output_width) - left;
    call([&] { jpeg_crop_scanline(&jpeg_, &left, &width); });
    return left;
  }

  // The rows above are entropy-decoded only, and those below are never looked at.
  void read_rows(int64_t top, int64_t rows, uint8_t* buffer, int64_t row_bytes) {
    call([&] {
      if (top > 0) jpeg_skip_scanlines(&jpeg_, top);
      std::array<JSAMPROW, 16> starts{};
      for (int64_t done = 0; done < rows;) {
        const int64_t count = std::min(std::ssize(starts), rows - done);
        for (int64_t i = 0; i < count; ++i) starts[i] = buffer + (done + i) * row_bytes;
        const JDIMENSION got = jpeg_read_scanlines(&jpeg_, starts.data(), count);
        if (got == 0) refuse_as_truncated();
        done += got;
      }
    });
  }

  const std::string& name_;
  Bytes file_;
  JpegErrors errors_;
  jpeg_progress_mgr monitor_{};
  jpeg_decompress_struct jpeg_{};
};

// Collects what libjpeg writes.
struct Output : jpeg_destination_mgr {
  Output() : jpeg_destination_mgr{} {
    init_destination = [](j_compress_ptr jpeg) { of(jpeg).offer_piece(); };
    empty_output_buffer = [](j_compress_ptr jpeg) -> boolean {
      of(jpeg).offer_piece();
      return TRUE;
    };
    term_destination = [](j_compress_ptr jpeg) {
      of(jpeg).file.resize(of(jpeg).file.size() - of(jpeg).free_in_buffer);
    };
  }

  static Output& of(j_compress_ptr jpeg) { return static_cast<Output&>(*jpeg->dest); }

  void offer_piece() {
    constexpr size_t kPieceBytes = 64 << 10;
    file.resize(file.size() + kPieceBytes);
    next_output_byte = reinterpret_cast<JOCTET*>(file.data() + file.size() - kPieceBytes);
    free_in_buffer = kPieceBytes;
  }

  std::string file;
};

struct Compressor : jpeg_compress_struct {
  ~Compressor() { jpeg_destroy_compress(this); }
};

}  // namespace

ImageView decode_jpeg(const std::string& name, Bytes file, int64_t channels,
                      const ChooseRegion& choose, std::vector<uint8_t>& pixels) {
  Decoder decoder(name, file);
  const ImageSize size = decoder.read_header().size;
  const RegionRequest request = choose(size);
  check_region(request.region, size);
  return decoder.read(request, channels, pixels);
}

JpegHeader read_jpeg_header(const std::string& name, Bytes file) {
  return Decoder(name, file).read_header();
}

std::string encode_jpeg(const ImageView& image, const JpegSettings& settings) {
  JpegErrors errors;
  Output output;
  Compressor jpeg{};
  jpeg.err = &errors;
  const bool is_done = errors.attempt([&] {
    jpeg_create_compress(&jpeg);
    jpeg.dest = &output;
    jpeg.image_height = image.height;
    jpeg.image_width = image.width;
    jpeg.input_components = static_cast<int>(image.channels);
    jpeg.in_color_space = image.channels == 1 ? JCS_GRAYSCALE : JCS_RGB;
    jpeg_set_defaults(&jpeg);
    jpeg_set_quality(&jpeg, settings.quality, TRUE);
    jpeg.optimize_coding = TRUE;
    if (!settings.halves_colour) {
      jpeg.comp_info[0].h_samp_factor = jpeg.comp_info[0].v_samp_factor = 1;
    }
    jpeg_start_compress(&jpeg, TRUE);
    for (int64_t y = 0; y < image.height; ++y) {
      JSAMPROW row = const_cast<uint8_t*>(image.row(y));  // Only read.
      jpeg_write_scanlines(&jpeg, &row, 1);
    }
    jpeg_finish_compress(&jpeg);
  });
  if (!is_done) fail_fmt("encode_jpeg: {}", errors.message());
  return std::move(output.file);
}

}  // namespace coppice::data
