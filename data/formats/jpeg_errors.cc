#include "data/formats/jpeg_errors.h"

#include <jerror.h>

#include <new>

namespace coppice::data {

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

}  // namespace coppice::data
