#include "data/formats/pack_layout.h"

#include <zlib.h>

#include <algorithm>
#include <cmath>

#include "base/sha256.h"
#include "base/text.h"
#include "data/formats/image_file.h"

namespace coppice::data {
namespace {

bool fits(uint64_t offset, uint64_t bytes, uint64_t room) {
  return offset <= room && bytes <= room - offset;
}

PackHeader read_header(const std::string& path, std::string_view file) {
  if (file.empty() || !kPackMagic.starts_with(file.substr(0, kPackMagic.size()))) {
    refuse_fmt(
        "{}: is not a folder, a table of labels or a file from `coppice pack`. Give --data the "
        "folder that holds the data.",
        path);
  }
  if (file.size() < sizeof(PackHeader)) {
    refuse_fmt("{}: is truncated. Copy or pack it again.", path);
  }
  const auto header = load_part<PackHeader>(file);
  if (header.version != kPackVersion) {
    refuse_fmt(
        "{}: is a pack of version {}, and this Coppice reads {}. Use a newer Coppice, or pack the "
        "data again.",
        path, header.version, kPackVersion);
  }
  if (!fits(header.index_offset, header.index_bytes, file.size())) {
    refuse_fmt("{}: is truncated: its index ends beyond its {} bytes. Copy or pack it again.", path,
               with_commas(std::ssize(file)));
  }
  return header;
}

bool is_valid_summary(const PackSummary& summary, uint64_t bytes_after) {
  const uint64_t most_entries = bytes_after / sizeof(PackEntry);
  if (!fits(summary.train_images, summary.test_images, most_entries)) return false;
  const uint64_t entries = summary.train_images + summary.test_images;
  if (summary.channels < 1 || summary.channels > kMaxPackChannels) return false;
  for (uint32_t channel = 0; channel < summary.channels; ++channel) {
    const double deviation = summary.std[channel];
    if (!std::isfinite(summary.mean[channel] + deviation) || deviation <= 0) return false;
  }
  return entries > 0 && summary.classes >= 1 && summary.classes <= kMaxPackClasses &&
         fits(entries * sizeof(PackEntry), summary.class_names_bytes, bytes_after) &&
         (summary.height == 0) == (summary.width == 0) &&
         (summary.height > 0 || summary.are_photos != 0);
}

}  // namespace

uint32_t record_checksum(std::string_view record) {
  return crc32_z(0, reinterpret_cast<const Bytef*>(record.data()), record.size());
}

PackIndex::PackIndex(const std::string& path, std::string_view file) {
  const PackHeader header = read_header(path, file);
  const std::string_view index = file.substr(header.index_offset, header.index_bytes);
  checksum_ = sha256(index);
  if (!std::ranges::equal(checksum_, header.index_sha256)) {
    refuse_fmt("{}: is damaged: its index does not match its checksum. Copy or pack it again.",
               path);
  }
  // A checksum does not show that the writer was correct.
  const auto require = [&](bool holds, std::string_view part) {
    if (!holds) refuse_fmt("{}: is damaged: {} is not valid. Copy or pack it again.", path, part);
  };
  require(index.size() >= sizeof summary_, "its index");
  summary_ = load_part<PackSummary>(index);
  const std::string_view rest = index.substr(sizeof summary_);
  require(is_valid_summary(summary_, rest.size()), "its summary");
  entries_ = rest.substr(0, (summary_.train_images + summary_.test_images) * sizeof(PackEntry));
  names_ = rest.substr(entries_.size());
  const std::string_view classes = names_.substr(0, summary_.class_names_bytes);
  require(classes.empty() ||
              (classes.ends_with('\0') && std::ranges::count(classes, '\0') == summary_.classes),
          "its list of classes");
  for (int64_t number = 0; number < size(); ++number) {
    if (!is_valid(entry(number), header.index_offset)) {
      require(false, fmt::format("entry {} of its index", number));
    }
  }
}

std::vector<std::string> PackIndex::class_names() const {
  std::vector<std::string> names;
  for (std::string_view rest = names_.substr(0, summary_.class_names_bytes); !rest.empty();) {
    names.emplace_back(rest.substr(0, rest.find('\0')));
    rest.remove_prefix(names.back().size() + 1);
  }
  return names;
}

bool PackIndex::is_valid(const PackEntry& entry, uint64_t records_end) const {
  const uint64_t pixels = uint64_t{entry.height} * entry.width;
  if (pixels < 1 || pixels > kMaxImagePixels) return false;
  const bool has_content =
      entry.kind == RecordKind::kRaw
          ? entry.bytes == pixels * summary_.channels
          : entry.kind == RecordKind::kJpeg && (summary_.channels == 1 || summary_.channels == 3);
  const bool has_shape =
      summary_.height == 0 || (entry.height == summary_.height && entry.width == summary_.width);
  return has_content && has_shape && entry.label < summary_.classes &&
         fits(entry.offset, entry.bytes, records_end) &&
         fits(entry.name_offset, entry.name_bytes, names_.size());
}

}  // namespace coppice::data
