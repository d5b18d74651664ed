#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

struct z_stream_s;

namespace coppice::data {

// Reads a file's content piece by piece, inflating it if it starts as gzip does. It never inflates
// more than it is asked for, so the caller bounds the memory that a small file can claim.
class GzipReader {
 public:
  // `file` must outlive the reader. `name` is for messages.
  GzipReader(std::string name, std::string_view file);

  // Appends `bytes` bytes to `content`, or fewer if the file ends first. Throws InputError if the
  // compressed data is damaged or cut short; its checksum is tested when its end is reached.
  void append_to(std::string& content, int64_t bytes);

 private:
  struct EndStream {
    void operator()(z_stream_s* stream) const;
  };

  int64_t inflate_into(char* output, int64_t bytes);

  std::string name_;
  std::string_view unread_;
  std::unique_ptr<z_stream_s, EndStream> stream_;  // Null for a plain file.
  bool has_ended_ = false;
};

}  // namespace coppice::data
