#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "base/error.h"
#include "data/transforms/image_view.h"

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

// The normalisation that published weights expect.
inline std::vector<double> imagenet_mean() { return {0.485, 0.456, 0.406}; }
inline std::vector<double> imagenet_std() { return {0.229, 0.224, 0.225}; }

// A classification task, in whichever format it was stored. DataUse says which split may be empty.
struct ImageSplits {
  std::shared_ptr<const ImageSource> train;
  std::shared_ptr<const ImageSource> test;
  ImageShape shape;  // Its height and width are 0 unless all images of both splits share them.
  int64_t classes = 0;
  std::vector<std::string> class_names;  // By label. Empty if the format has no names.
  // Photos are cropped and resized to the model's size. Other images, which are small and of one
  // size, go in as they are.
  bool are_photos = false;
  std::string description;  // For logs: "IDX files in data/mnist".
  // The usual normalisation for these images, per channel, for pixels scaled to [0, 1]. It is
  // never measured on `test`, so both are empty if there is nothing else to measure.
  std::vector<double> mean;
  std::vector<double> std;
  // SHA-256 of the content: for class folders, of the labels, the files' sizes and a sample of the
  // files. An app may leave it empty, and gets one of its labels and a sample of its pixels.
  std::string checksum;
  // What run folders of version 1 hold in its place: for class folders, that of the names alone.
  std::string version1_checksum;
  double val_fraction = 0;  // Above 0 if `test` is this share of the stored training images.
};

}  // namespace coppice::data
