#include "data/formats/subset.h"

#include <algorithm>
#include <mutex>
#include <set>
#include <utility>

#include "base/text.h"

namespace coppice::data {
namespace {

class Subset final : public ImageSource {
 public:
  Subset(SharedImages source, std::vector<int64_t> indices, std::vector<int64_t> new_labels)
      : source_(std::move(source)),
        indices_(std::move(indices)),
        new_labels_(std::move(new_labels)) {}

  int64_t size() const override { return std::ssize(indices_); }
  ImageShape shape() const override { return source_->shape(); }
  int64_t label(int64_t index) const override {
    const int64_t stored = source_->label(at(index));
    return new_labels_.empty() ? stored : new_labels_[stored];
  }
  std::span<const uint8_t> pixels(int64_t index, std::vector<uint8_t>& scratch) const override {
    return source_->pixels(at(index), scratch);
  }
  ImageSize image_size(int64_t index) const override { return source_->image_size(at(index)); }
  std::string name(int64_t index) const override { return source_->name(at(index)); }
  ImageView read(int64_t index, const ChooseRegion& choose, ImageScratch& scratch) const override {
    return source_->read(at(index), choose, scratch);
  }
  std::span<const uint8_t> stored_file(int64_t index, ImageScratch& scratch) const override {
    return source_->stored_file(at(index), scratch);
  }
  uint64_t fingerprint(int64_t index) const override { return source_->fingerprint(at(index)); }

 private:
  int64_t at(int64_t index) const {
    if (index < 0 || index >= size()) fail_fmt("ImageSource: has no image {}", index);
    return indices_[index];
  }

  SharedImages source_;
  std::vector<int64_t> indices_;
  std::vector<int64_t> new_labels_;
};

class Kept final : public ImageSource {
 public:
  explicit Kept(SharedImages source) : source_(std::move(source)), images_(source_->size()) {}

  int64_t size() const override { return source_->size(); }
  ImageShape shape() const override { return source_->shape(); }
  int64_t label(int64_t index) const override { return source_->label(index); }
  std::string name(int64_t index) const override { return source_->name(index); }
  std::span<const uint8_t> pixels(int64_t index, std::vector<uint8_t>&) const override {
    std::vector<uint8_t>& image = images_.at(index);
    std::unique_lock lock(mutex_);
    if (!image.empty()) return image;
    lock.unlock();
    ImageScratch scratch;
    std::vector<uint8_t> read = copy_of_pixels(source_->read(index, whole_image, scratch));
    lock.lock();
    if (image.empty()) image = std::move(read);  // Another worker may be using its own copy.
    return image;
  }

 private:
  SharedImages source_;
  mutable std::mutex mutex_;
  mutable std::vector<std::vector<uint8_t>> images_;
};

}  // namespace

SharedImages keep_images(SharedImages source) { return std::make_shared<Kept>(std::move(source)); }

SharedImages select_images(SharedImages source, std::vector<int64_t> indices,
                           std::vector<int64_t> new_labels) {
  return std::make_shared<Subset>(std::move(source), std::move(indices), std::move(new_labels));
}

bool is_sorted_by_class(const ImageSource& source) {
  std::set<int64_t> begun;
  for (int64_t i = 0; i < source.size(); ++i) {
    const bool continues = i > 0 && source.label(i) == source.label(i - 1);
    if (!continues && !begun.insert(source.label(i)).second) return false;
  }
  return true;
}

SharedImages limit_images(SharedImages source, int64_t limit) {
  if (limit >= source->size()) return source;
  const int64_t span = is_sorted_by_class(*source) ? source->size() : limit;
  return select_images(std::move(source), evenly_spaced(limit, span));
}

std::vector<int64_t> evenly_spaced(int64_t count, int64_t size) {
  std::vector<int64_t> indices(std::min(count, size));
  for (int64_t i = 0; i < std::ssize(indices); ++i) indices[i] = i * size / std::ssize(indices);
  return indices;
}

}  // namespace coppice::data
