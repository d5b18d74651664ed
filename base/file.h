#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <utility>

#include "base/error.h"

namespace coppice {

// A full disk, or any other failure to write. The file is as it was before the call.
class WriteError : public Error {
 public:
  using Error::Error;
};

// False also if the path cannot be examined.
bool is_there(const std::string& path);

// The whole of a regular file. Throws InputError if it is missing, unreadable or over the limit.
std::string read_file(const std::string& path, int64_t max_bytes);

// Writes, syncs and renames, so that a reader or a crash finds the old file or the new, whole.
void replace_file(const std::string& path, std::string_view content);

// Creates the file if need be.
void append_to_file(const std::string& path, std::string_view content);

// Makes what was appended durable, and returns the file's size. A missing file has none.
int64_t sync_file(const std::string& path);

// Durably, unless it exists. Its parent must.
void make_folder(const std::string& path);

// The rest is for files too large to be in memory at once.

// Bytes to be read a piece at a time. Copies share them.
class ByteSource {
 public:
  using Read = std::function<std::string(int64_t offset, int64_t count)>;

  ByteSource() : ByteSource(std::string_view()) {}
  // These two own nothing.
  ByteSource(std::string_view bytes)
      : size_(std::ssize(bytes)),
        read_([bytes](int64_t at, int64_t count) { return std::string(bytes.substr(at, count)); }) {
  }
  ByteSource(const std::string& bytes) : ByteSource(std::string_view(bytes)) {}
  ByteSource(int64_t size, Read read) : size_(size), read_(std::move(read)) {}

  int64_t size() const { return size_; }
  // Fewer bytes only at the end.
  std::string read(int64_t offset, int64_t count) const {
    const int64_t left = size_ - offset;
    return left <= 0 ? std::string() : read_(offset, count < left ? count : left);
  }

 private:
  int64_t size_;
  Read read_;
};

// As read_file(), but the file stays open for as long as the source lives.
ByteSource open_file(const std::string& path, int64_t max_bytes);

class ByteSink {
 public:
  virtual ~ByteSink() = default;
  virtual void append(std::string_view bytes) = 0;
  // Of bytes that were appended before.
  virtual void overwrite(int64_t offset, std::string_view bytes) = 0;
};

struct StringSink final : ByteSink {
  void append(std::string_view more) override { bytes += more; }
  void overwrite(int64_t at, std::string_view part) override {
    bytes.replace(at, part.size(), part);
  }

  std::string bytes;
};

// As replace_file(), with what `write` gives the sink. If that throws, the old file stays.
void replace_file_with(const std::string& path, const std::function<void(ByteSink&)>& write);

}  // namespace coppice
