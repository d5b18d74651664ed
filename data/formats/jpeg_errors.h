#pragma once

#include <array>
#include <csetjmp>
#include <cstdio>  // jpeglib.h needs FILE and size_t.
#include <functional>

// clang-format off
#include <jpeglib.h>
// clang-format on

namespace coppice::data {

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

}  // namespace coppice::data
