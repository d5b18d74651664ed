#include "data/formats/pack_writer.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdint>
#include <cstdio>
#include <string>
#include <string_view>
#include <utility>
#include <variant>

#include "base/descriptor.h"
#include "base/error.h"
#include "base/sha256.h"
#include "base/text.h"
#include "data/formats/image_file.h"
#include "data/formats/orientation.h"
#include "data/formats/test_copies.h"
#include "data/ordered_queue.h"
#include "data/transforms/resize.h"

namespace coppice::data {
namespace {

// A file that is too large to build in memory, and takes its name only once it is whole. Until then
// it has none, where the file system allows, so that even a kill leaves nothing behind.
class StagedFile {
 public:
  // Throws InputError if the file's folder cannot be written.
  StagedFile(std::string path, const Ledger& ledger);
  ~StagedFile();

  void write_at(int64_t offset, std::string_view bytes);
  // Syncs the file, and puts it in the place of any that has its name.
  void commit();

 private:
  [[noreturn]] void fail_to_write() const;

  std::string path_;
  std::string partial_path_;
  bool has_partial_name_ = false;
  Descriptor file_;
};

StagedFile::StagedFile(std::string path, const Ledger& ledger)
    : path_(std::move(path)), partial_path_(fmt::format("{}.partial-{}", path_, ::getpid())) {
  const std::string folder = path_.substr(0, path_.rfind('/') + 1) + '.';
  int number = ::open(folder.c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, 0666);
  if (number < 0) {
    number = ::open(partial_path_.c_str(), O_CREAT | O_TRUNC | O_WRONLY | O_CLOEXEC, 0666);
    has_partial_name_ = number >= 0;
  }
  if (number < 0) {
    refuse_fmt("{}: cannot write: {}. Check that its folder exists and is writable.", path_,
               system_message(errno));
  }
  file_ = Descriptor(number, ledger);
}

StagedFile::~StagedFile() {
  if (has_partial_name_) ::unlink(partial_path_.c_str());
}

void StagedFile::write_at(int64_t offset, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written = ::pwrite(file_.get(), bytes.data(), bytes.size(), offset);
    if (written < 0 && errno == EINTR) continue;
    if (written < 0) fail_to_write();
    bytes.remove_prefix(written);
    offset += written;
  }
}

void StagedFile::commit() {
  if (::fsync(file_.get()) != 0) fail_to_write();
  if (!has_partial_name_) {
    // A link cannot replace a file, so the name is taken in two steps.
    const std::string self = fmt::format("/proc/self/fd/{}", file_.get());
    ::unlink(partial_path_.c_str());
    if (::linkat(AT_FDCWD, self.c_str(), AT_FDCWD, partial_path_.c_str(), AT_SYMLINK_FOLLOW) != 0) {
      fail_to_write();
    }
    has_partial_name_ = true;
  }
  if (std::rename(partial_path_.c_str(), path_.c_str()) != 0) fail_to_write();
  has_partial_name_ = false;
}

void StagedFile::fail_to_write() const {
  fail_fmt("{}: cannot write: {}. Free some space, or choose another disk.", path_,
           system_message(errno));
}

struct PackRecord {
  ImageSize size;
  std::string content;
};

// `size` shrunk, in proportion, until neither side is over `max_side`.
ImageSize fitted_size(ImageSize size, int64_t max_side) {
  const int64_t longer = std::max(size.height, size.width);
  if (longer <= max_side) return size;
  const auto shrunk = [&](int64_t side) {
    return std::max<int64_t>((side * max_side + longer / 2) / longer, 1);
  };
  return {shrunk(size.height), shrunk(size.width)};
}

// Decodes the whole image, so a damaged one throws BadImage here and not in training.
//
// An image that may be scored is stored for fidelity: a JPEG file that fits is kept as it is. Any
// other is stored for speed: it is encoded again, unless its file is already as small and as quick
// to decode.
PackRecord make_record(const ImageSource& source, int64_t index, bool may_be_scored,
                       const RecordSettings& settings, ImageScratch& scratch) {
  ImageSize full;
  ImageSize size;
  const auto choose = [&](ImageSize found) {
    full = found;
    size = fitted_size(full, settings.max_side);
    // The decoder's own shrinking is coarse, so it leaves the last factor of two to the filter.
    return RegionRequest{whole_image(full).region, {2 * size.height, 2 * size.width}};
  };
  ImageView image = source.read(index, choose, scratch);
  std::vector<uint8_t> shrunk;
  if (size != full) image = fit_image(image, size, shrunk);
  if (settings.kind == RecordKind::kRaw) return {size, std::string(text_of(copy_of_pixels(image)))};

  ImageScratch file_scratch;
  const Bytes file = size == full ? source.stored_file(index, file_scratch) : Bytes();
  const JpegHeader header =
      is_jpeg(file) ? read_jpeg_header(source.name(index), file) : JpegHeader();
  // A record's pixels are upright as they are stored: its reader looks at no tag.
  const bool can_keep_file = header.size == size && Orientation::of(file).is_upright();
  if (can_keep_file && may_be_scored) return {size, std::string(text_of(file))};
  std::string encoded =
      encode_jpeg(image, {.quality = settings.quality, .halves_colour = !may_be_scored});
  if (can_keep_file && header.is_baseline && file.size() <= encoded.size()) encoded = text_of(file);
  return {size, std::move(encoded)};
}

void check_packable(const ImageSplits& splits, const RecordSettings& records) {
  const int64_t channels = splits.shape.channels;
  const auto suits = [&](const std::vector<double>& values) {
    return values.size() == 1 || std::ssize(values) == channels;
  };
  if (channels > kMaxPackChannels || splits.classes > kMaxPackClasses || !suits(splits.mean) ||
      !suits(splits.std)) {
    refuse_fmt(
        "pack: {} must have at most {} channels, each with a mean and deviation, and at most {} "
        "classes.",
        splits.description, kMaxPackChannels, with_commas(kMaxPackClasses));
  }
  if (records.kind == RecordKind::kJpeg && channels != 1 && channels != 3) {
    refuse_fmt("--records jpeg: JPEG cannot hold {} channels. Use --records raw.", channels);
  }
}

class Writer {
 public:
  Writer(const ImageSplits& splits, const std::string& path, const PackOptions& options)
      : splits_(splits), options_(options), file_(path, options.ledger) {
    for (const std::string& name : splits.class_names) names_.append(name).push_back('\0');
    class_names_bytes_ = names_.size();
  }

  // Returns how many images it added.
  int64_t add_split(const ImageSource& source, bool is_test) {
    const bool may_be_scored = is_test || splits_.test->size() == 0;
    // A copy of a training image is stored as that is, or a run could no longer tell.
    const std::vector<int64_t> copies =
        is_test ? find_test_copies(splits_) : std::vector<int64_t>();
    std::vector<ImageScratch> scratches(options_.threads);
    // A bad image is a result, because an exception would end the queue.
    using Made = std::variant<PackRecord, BadImage>;
    const auto make = [&](int64_t index, int worker) {
      const bool is_copy = std::ranges::binary_search(copies, index);
      try {
        return std::make_shared<Made>(make_record(source, index, may_be_scored && !is_copy,
                                                  options_.records, scratches[worker]));
      } catch (const BadImage& error) {
        return std::make_shared<Made>(error);
      }
    };
    OrderedQueue records(options_.ledger, "pack", options_.threads, 8 * options_.threads, make);
    records.start({0, source.size()});
    int64_t added = 0;
    for (int64_t index = 0; index < source.size(); ++index) {
      const auto made = std::static_pointer_cast<Made>(records.pop());
      if (const auto* error = std::get_if<BadImage>(made.get())) {
        if (!options_.on_bad_image) throw BadImage(*error);
        options_.on_bad_image(*error);
      } else {
        add(std::get<PackRecord>(*made), source.name(index), source.label(index));
        ++added;
      }
      if (options_.on_image) options_.on_image();
    }
    if (added == 0 && source.size() > 0) {
      refuse_fmt("pack: none of the {} images in {} could be read. Convert them to JPEG or PNG.",
                 is_test ? "test" : "training", splits_.description);
    }
    return added;
  }

  // Returns the size of the file.
  int64_t finish(const PackResult& counts) {
    const std::string index = std::string(stored_form(summary(counts))) + entries_ + names_;
    PackHeader header{.version = kPackVersion, .index_offset = end_, .index_bytes = index.size()};
    std::ranges::copy(kPackMagic, header.magic.begin());
    std::ranges::copy(sha256(index), header.index_sha256.begin());
    append(index);
    file_.write_at(0, stored_form(header));
    file_.commit();
    return static_cast<int64_t>(end_);
  }

 private:
  void append(std::string_view bytes) {
    file_.write_at(static_cast<int64_t>(end_), bytes);
    end_ += bytes.size();
  }

  void add(const PackRecord& record, std::string_view name, int64_t label) {
    if (label < 0 || label >= splits_.classes) {
      refuse_fmt("pack: image {} has the label {}, and there are {} classes.", name, label,
                 splits_.classes);
    }
    if (name.starts_with(options_.root)) name.remove_prefix(options_.root.size());
    entries_ += stored_form(PackEntry{.offset = end_,
                                      .name_offset = names_.size(),
                                      .bytes = static_cast<uint32_t>(record.content.size()),
                                      .name_bytes = static_cast<uint32_t>(name.size()),
                                      .crc32 = record_checksum(record.content),
                                      .kind = options_.records.kind,
                                      .height = static_cast<uint32_t>(record.size.height),
                                      .width = static_cast<uint32_t>(record.size.width),
                                      .label = static_cast<uint64_t>(label)});
    names_ += name;
    append(record.content);
  }

  PackSummary summary(const PackResult& counts) const {
    const ImageShape& shape = splits_.shape;
    const ImageSize size = fitted_size({shape.height, shape.width}, options_.records.max_side);
    PackSummary summary{.train_images = static_cast<uint64_t>(counts.train_images),
                        .test_images = static_cast<uint64_t>(counts.test_images),
                        .classes = static_cast<uint32_t>(splits_.classes),
                        .channels = static_cast<uint32_t>(shape.channels),
                        .height = static_cast<uint32_t>(size.height),
                        .width = static_cast<uint32_t>(size.width),
                        .are_photos = splits_.are_photos || shape.varies(),
                        .class_names_bytes = class_names_bytes_};
    for (int64_t channel = 0; channel < shape.channels; ++channel) {
      summary.mean[channel] = splits_.mean[channel % splits_.mean.size()];
      summary.std[channel] = splits_.std[channel % splits_.std.size()];
    }
    return summary;
  }

  const ImageSplits& splits_;
  const PackOptions& options_;
  StagedFile file_;
  uint64_t end_ = sizeof(PackHeader);
  std::string entries_;
  std::string names_;
  uint64_t class_names_bytes_ = 0;
};

}  // namespace

PackResult write_pack(const ImageSplits& splits, const std::string& path,
                      const PackOptions& options) {
  check_packable(splits, options.records);
  Writer writer(splits, path, options);
  PackResult result;
  result.train_images = writer.add_split(*splits.train, false);
  result.test_images = writer.add_split(*splits.test, true);
  result.bytes = writer.finish(result);
  return result;
}

}  // namespace coppice::data
