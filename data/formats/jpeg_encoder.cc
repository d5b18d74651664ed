#include "data/formats/jpeg_encoder.h"

#include "base/text.h"
#include "data/formats/jpeg_errors.h"

namespace coppice::data {
namespace {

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
