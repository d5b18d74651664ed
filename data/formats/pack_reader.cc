#include "data/formats/pack_reader.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <string>
#include <string_view>
#include <utility>

#include "base/descriptor.h"
#include "base/error.h"
#include "base/ledger.h"
#include "base/text.h"
#include "data/formats/image_file.h"
#include "data/formats/pack_layout.h"

namespace coppice::data {
namespace {

// A file in read-only memory. Processes that map one file share its pages, which the system loads
// on first use and drops when memory is short. It keeps no descriptor.
class MappedFile {
 public:
  // Throws InputError.
  MappedFile(const std::string& path, const Ledger& ledger);
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;
  ~MappedFile();

  std::string_view bytes() const { return bytes_; }
  // Stops the system from reading ahead, which would evict pages that are still wanted.
  void expect_random_reads() const;
  // Has a part of bytes() read in one request, rather than page by page.
  void fetch(std::string_view part) const;

 private:
  std::string_view bytes_;
  Ledger::Entry entry_;
};

MappedFile::MappedFile(const std::string& path, const Ledger& ledger) {
  const Descriptor file(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  struct stat status{};
  if (!file.is_open() || ::fstat(file.get(), &status) != 0) {
    refuse_fmt("{}: cannot read: {}. Check the path.", path, system_message(errno));
  }
  if (!S_ISREG(status.st_mode)) refuse_fmt("{}: is not a regular file. Check the path.", path);
  if (status.st_size == 0) return;
  const void* const start = ::mmap(nullptr, status.st_size, PROT_READ, MAP_SHARED, file.get(), 0);
  if (start == MAP_FAILED) {
    refuse_fmt("{}: cannot map its {}: {}. Raise `ulimit -v`, or copy it to a local disk.", path,
               readable_bytes(status.st_size), system_message(errno));
  }
  bytes_ = {static_cast<const char*>(start), static_cast<size_t>(status.st_size)};
  entry_ = ledger.enter(Resource::kMappings);
}

MappedFile::~MappedFile() {
  if (!bytes_.empty()) ::munmap(const_cast<char*>(bytes_.data()), bytes_.size());
}

void MappedFile::expect_random_reads() const {
  ::madvise(const_cast<char*>(bytes_.data()), bytes_.size(), MADV_RANDOM);
}

void MappedFile::fetch(std::string_view part) const {
  const int64_t before = (part.data() - bytes_.data()) % ::sysconf(_SC_PAGESIZE);
  ::madvise(const_cast<char*>(part.data() - before), part.size() + before, MADV_WILLNEED);
}

struct Pack {
  Pack(const std::string& file_path, const Ledger& ledger)
      : path(file_path),
        file(path, ledger),
        index(path, file.bytes()),
        header(file.bytes().substr(0, sizeof(PackHeader))) {}

  // The index was checked only on opening, and the mapping shows what `cp` has since written over
  // it. The header holds the index's checksum, so it tells.
  void require_unchanged() const {
    if (file.bytes().starts_with(header)) return;
    fail_fmt(
        "{}: was overwritten while in use. Put the pack back, or start again with the new one. To "
        "replace a pack that is in use, use `mv`.",
        path);
  }

  std::string path;
  MappedFile file;
  PackIndex index;
  std::string header;
};

class PackedImages final : public ImageSource {
 public:
  PackedImages(std::shared_ptr<const Pack> pack, uint64_t first, uint64_t count)
      : pack_(std::move(pack)), first_(static_cast<int64_t>(first)), is_verified_(count) {}

  int64_t size() const override { return std::ssize(is_verified_); }
  ImageShape shape() const override {
    const PackSummary& summary = pack_->index.summary();
    return {summary.channels, summary.height, summary.width};
  }
  int64_t label(int64_t index) const override { return static_cast<int64_t>(entry(index).label); }
  ImageSize image_size(int64_t index) const override {
    return {entry(index).height, entry(index).width};
  }
  std::string name(int64_t index) const override {
    return std::string(pack_->index.name(entry(index)));
  }

  Bytes pixels(int64_t index, std::vector<uint8_t>& scratch) const override {
    ImageScratch own;
    return scratch = copy_of_pixels(read(index, whole_image, own));
  }

  ImageView read(int64_t index, const ChooseRegion& choose, ImageScratch& scratch) const override {
    const Bytes content = record(index);
    const ImageSize size = image_size(index);
    if (entry(index).kind == RecordKind::kRaw) {
      return view_of_region(content.data(), size, shape().channels, choose(size).region);
    }
    const auto check_and_choose = [&](ImageSize found) {
      if (found != size) refuse_as_damaged(index, "has another size than the index gives");
      return choose(size);
    };
    return decode_jpeg(full_name(index), content, shape().channels, check_and_choose,
                       scratch.pixels);
  }

  Bytes stored_file(int64_t index, ImageScratch&) const override {
    return entry(index).kind == RecordKind::kRaw ? Bytes() : record(index);
  }

  uint64_t fingerprint(int64_t index) const override { return entry(index).crc32; }

 private:
  PackEntry entry(int64_t index) const {
    if (index < 0 || index >= size()) fail_fmt("{}: has no image {}", pack_->path, index);
    pack_->require_unchanged();
    return pack_->index.entry(first_ + index);
  }

  Bytes record(int64_t index) const {
    const PackEntry found = entry(index);
    const std::string_view content = pack_->file.bytes().substr(found.offset, found.bytes);
    pack_->file.fetch(content);
    if (!is_verified_[index].load(std::memory_order_relaxed)) {
      if (record_checksum(content) != found.crc32) {
        refuse_as_damaged(index, "does not match its checksum");
      }
      is_verified_[index].store(true, std::memory_order_relaxed);
    }
    return bytes_of(content);
  }

  std::string full_name(int64_t index) const { return pack_->path + ": image " + name(index); }

  [[noreturn]] void refuse_as_damaged(int64_t index, const char* cause) const {
    refuse_image("{}: is damaged: it {}. Copy or pack the data again.", full_name(index), cause);
  }

  std::shared_ptr<const Pack> pack_;
  int64_t first_;
  mutable std::vector<std::atomic<bool>> is_verified_;
};

}  // namespace

ImageSplits open_pack(const std::string& path, const Ledger& ledger) {
  const auto pack = std::make_shared<const Pack>(path, ledger);
  pack->file.expect_random_reads();
  const PackSummary& summary = pack->index.summary();
  return {.train = std::make_shared<PackedImages>(pack, 0, summary.train_images),
          .test = std::make_shared<PackedImages>(pack, summary.train_images, summary.test_images),
          .shape = {summary.channels, summary.height, summary.width},
          .classes = summary.classes,
          .class_names = pack->index.class_names(),
          .are_photos = summary.are_photos != 0,
          .description = "the pack " + path,
          .mean = {summary.mean.begin(), summary.mean.begin() + summary.channels},
          .std = {summary.std.begin(), summary.std.begin() + summary.channels},
          .checksum = pack->index.checksum()};
}

}  // namespace coppice::data
