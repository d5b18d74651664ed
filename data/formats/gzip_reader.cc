#include "data/formats/gzip_reader.h"

#define ZLIB_CONST
#include <zlib.h>

#include <algorithm>
#include <utility>

#include "base/text.h"

namespace coppice::data {
namespace {

constexpr std::string_view kGzipMagic = "\x1f\x8b";
constexpr int kExpectGzipHeader = 16;     // Added to zlib's window size.
constexpr int64_t kPieceBytes = 1 << 20;  // zlib counts in 32 bits.
constexpr int64_t kMaxDeflateRatio = 1032;

}  // namespace

void GzipReader::EndStream::operator()(z_stream* stream) const {
  inflateEnd(stream);
  delete stream;
}

GzipReader::GzipReader(std::string name, std::string_view file)
    : name_(std::move(name)), unread_(file) {
  if (!file.starts_with(kGzipMagic)) return;
  stream_.reset(new z_stream{});
  if (inflateInit2(stream_.get(), kExpectGzipHeader + MAX_WBITS) != Z_OK) {
    fail_fmt("{}: zlib could not start", name_);
  }
}

void GzipReader::append_to(std::string& content, int64_t bytes) {
  if (!stream_) {
    const std::string_view piece = unread_.substr(0, bytes);
    content += piece;
    unread_.remove_prefix(piece.size());
    return;
  }
  content.reserve(content.size() + std::min(bytes, std::ssize(unread_) * kMaxDeflateRatio));
  while (bytes > 0 && !has_ended_) {
    const size_t start = content.size();
    const int64_t wanted = std::min(bytes, kPieceBytes);
    content.resize(start + wanted);
    const int64_t got = inflate_into(content.data() + start, wanted);
    content.resize(start + got);
    bytes -= got;
  }
}

int64_t GzipReader::inflate_into(char* output, int64_t bytes) {
  const auto offered = static_cast<uInt>(std::min(std::ssize(unread_), kPieceBytes));
  stream_->next_in = reinterpret_cast<const Bytef*>(unread_.data());
  stream_->avail_in = offered;
  stream_->next_out = reinterpret_cast<Bytef*>(output);
  stream_->avail_out = static_cast<uInt>(bytes);
  const int status = inflate(stream_.get(), Z_NO_FLUSH);
  unread_.remove_prefix(offered - stream_->avail_in);

  if (status == Z_STREAM_END) {
    // As in gunzip, another member may follow, and padding after the last one is ignored.
    has_ended_ = !unread_.starts_with(kGzipMagic);
    inflateReset(stream_.get());
  } else if (status == Z_BUF_ERROR) {
    refuse_fmt("{}: is truncated: its gzip data ends early. Download or copy it again.", name_);
  } else if (status != Z_OK) {
    refuse_fmt("{}: its gzip data is damaged ({}). Download or copy it again.", name_,
               stream_->msg != nullptr ? stream_->msg : zError(status));
  }
  return bytes - stream_->avail_out;
}

}  // namespace coppice::data
