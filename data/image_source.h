#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace coppice::data {

struct ImageShape {
  int64_t count() const { return channels * height * width; }
  bool operator==(const ImageShape&) const = default;

  int64_t channels = 0;
  int64_t height = 0;
  int64_t width = 0;
};

// Labelled images as a file format stores them, before any augmentation. Thread-safe.
class ImageSource {
 public:
  virtual ~ImageSource() = default;

  virtual int64_t size() const = 0;
  virtual ImageShape shape() const = 0;
  virtual int64_t label(int64_t index) const = 0;
  // One image, in the order row, column, channel. The result points into the source's own memory,
  // or into `scratch` if the image had to be decoded.
  virtual std::span<const uint8_t> pixels(int64_t index, std::vector<uint8_t>& scratch) const = 0;
};

}  // namespace coppice::data
