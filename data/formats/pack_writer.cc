#include "data/formats/pack_writer.h"

#include <algorithm>

#include "base/sha256.h"
#include "base/text.h"
#include "data/formats/ordered_work.h"
#include "data/formats/staged_file.h"
#include "data/formats/test_copies.h"

namespace coppice::data {
namespace {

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
    OrderedWork<PackRecord> records(
        options_.ledger, options_.threads, source.size(), [&](int64_t index, int thread) {
          const bool is_copy = std::ranges::binary_search(copies, index);
          return make_record(source, index, may_be_scored && !is_copy, options_.records,
                             scratches[thread]);
        });
    int64_t added = 0;
    for (int64_t index = 0; index < source.size(); ++index) {
      try {
        add(records.next(), source.name(index), source.label(index));
        ++added;
      } catch (const BadImage& error) {
        if (!options_.on_bad_image) throw;
        options_.on_bad_image(error);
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
    const std::string index = fmt::format("{}{}{}", stored_form(summary(counts)), entries_, names_);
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
