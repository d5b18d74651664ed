#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "data/image_source.h"

namespace coppice::data {

// The image files of one split, as RGB. The index takes 16 bytes and a path for each.
class FolderImages : public ImageSource {
 public:
  explicit FolderImages(std::string folder) : folder_(std::move(folder)) {}

  // `path` is relative to the folder.
  void add(const std::string& path, int64_t label, int64_t file_bytes);
  // Lists the images under the subfolder `name`, and returns how many there are.
  int64_t add_class(const std::string& name, int64_t label);
  // From now on, an image of another size is resized to this one.
  void set_common_size(ImageSize size) { shape_ = {shape_.channels, size.height, size.width}; }
  // Of every label and file size, and of the bytes of a fixed sample: all files of a small split,
  // and some of each class in a large one. No name, place or date counts.
  std::string checksum() const;
  // Of the relative paths.
  std::string checksum_of_paths() const;

  int64_t size() const override { return std::ssize(labels_); }
  ImageShape shape() const override { return shape_; }
  int64_t label(int64_t index) const override { return labels_[checked(index)]; }
  std::span<const uint8_t> pixels(int64_t index, std::vector<uint8_t>& scratch) const override;
  ImageSize image_size(int64_t index) const override;
  std::string name(int64_t index) const override;
  ImageView read(int64_t index, const ChooseRegion& choose, ImageScratch& scratch) const override;
  // All reading goes through this one.
  std::span<const uint8_t> stored_file(int64_t index, ImageScratch& scratch) const override;
  uint64_t fingerprint(int64_t index) const override { return file_bytes_[checked(index)]; }

 private:
  std::vector<int64_t> sampled_files() const;
  int64_t checked(int64_t index) const;

  std::string folder_;
  ImageShape shape_{.channels = 3};
  std::string paths_;  // One after another, each ending in a zero byte.
  std::vector<int64_t> path_starts_;
  std::vector<int32_t> labels_;
  std::vector<uint32_t> file_bytes_;  // 0 for a file that is missing.
};

// Whether a sample of them are large or differ in size. Scoring those needs no training images.
bool are_photos(const FolderImages& images);

// Either may be empty. The description is left to the caller.
ImageSplits make_folder_splits(const std::shared_ptr<FolderImages>& train,
                               const std::shared_ptr<FolderImages>& test,
                               const std::vector<std::string>& class_names);

}  // namespace coppice::data
