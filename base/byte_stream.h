#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <utility>

// Files too large to be in memory at once.
namespace coppice {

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
