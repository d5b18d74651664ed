#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "base/error.h"
#include "data/image_view.h"

namespace coppice::data {

// Of one image, in pixels.
struct ImageShape {
  int64_t count() const { return channels * height * width; }
  bool varies() const { return height == 0; }
  bool operator==(const ImageShape&) const = default;

  int64_t channels = 0;
  // Both are 0 for a source whose images differ in size.
  int64_t height = 0;
  int64_t width = 0;
};

// One image is damaged, unreadable, unsupported or too large, and the others may still be good.
// The message starts with the image's name.
class BadImage : public InputError {
 public:
  using InputError::InputError;
};

// Working memory that one thread reuses from image to image. It grows to fit the largest.
struct ImageScratch {
  std::vector<uint8_t> file;
  std::vector<uint8_t> pixels;
};

// Called once for each read, with the image's full size.
using ChooseRegion = std::function<RegionRequest(ImageSize)>;

// Labelled images as a file format stores them, before any augmentation. Thread-safe.
//
// A source needs only the first four functions. It adds image_size() if its images differ in size.
class ImageSource {
 public:
  virtual ~ImageSource() = default;

  virtual int64_t size() const = 0;
  virtual ImageShape shape() const = 0;
  virtual int64_t label(int64_t index) const = 0;
  // One whole image, in the order row, column, channel. The result points into the source's own
  // memory, or into `scratch` if the image had to be decoded.
  virtual std::span<const uint8_t> pixels(int64_t index, std::vector<uint8_t>& scratch) const = 0;

  virtual ImageSize image_size(int64_t index) const;
  // For messages and predictions: a file's path, or by default the index.
  virtual std::string name(int64_t index) const;
  // The part of an image that `choose` asks for. The view lasts until `scratch` is next used.
  // Throws BadImage. By default it is a window on pixels(); a decoder overrides it to do less work.
  virtual ImageView read(int64_t index, const ChooseRegion& choose, ImageScratch& scratch) const;
  // The image's JPEG or PNG file, if it is stored as one, so that a copy can lose nothing.
  virtual std::span<const uint8_t> stored_file(int64_t, ImageScratch&) const { return {}; }
  // A number that copies of an image share and that opens no file, such as the file's size.
  virtual uint64_t fingerprint(int64_t) const { return 0; }
};

}  // namespace coppice::data
