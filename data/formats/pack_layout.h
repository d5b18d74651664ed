#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <cstring>
#include <string>
#include <string_view>
#include <vector>

// A pack is a PackHeader, the records, and the index. The index is a PackSummary, a PackEntry for
// each training and then each test image, and the names. docs/formats.md has the whole format.
namespace coppice::data {

static_assert(std::endian::native == std::endian::little);

inline constexpr std::string_view kPackMagic = "COPPACK\n";
inline constexpr uint64_t kPackVersion = 1;
inline constexpr int kMaxPackChannels = 4;
inline constexpr int64_t kMaxPackClasses = 1 << 24;

struct PackHeader {
  std::array<char, 8> magic;
  uint64_t version;
  uint64_t index_offset;
  uint64_t index_bytes;
  std::array<char, 64> index_sha256;  // The index holds the records' checksums, so it covers all.
};

struct PackSummary {
  uint64_t train_images;
  uint64_t test_images;
  uint32_t classes;
  uint32_t channels;
  uint32_t height;  // With `width`, 0 unless all images share them.
  uint32_t width;
  uint64_t are_photos;
  std::array<double, kMaxPackChannels> mean;
  std::array<double, kMaxPackChannels> std;
  uint64_t class_names_bytes;  // The names start with these, each ending in a zero byte.
};

enum class RecordKind : uint32_t { kRaw, kJpeg };

struct PackEntry {
  uint64_t offset;       // In the file.
  uint64_t name_offset;  // Among the names.
  uint32_t bytes;
  uint32_t name_bytes;
  uint32_t crc32;
  RecordKind kind;
  uint32_t height;
  uint32_t width;
  uint64_t label;
};

// No padding, so their bytes are the format.
static_assert(sizeof(PackHeader) == 96 && sizeof(PackSummary) == 112 && sizeof(PackEntry) == 48);

template <class Part>
std::string_view stored_form(const Part& part) {
  return {reinterpret_cast<const char*>(&part), sizeof part};
}

// `bytes` must be long enough, and need not be aligned.
template <class Part>
Part load_part(std::string_view bytes) {
  Part part;
  std::memcpy(&part, bytes.data(), sizeof part);
  return part;
}

uint32_t record_checksum(std::string_view record);

// A pack's index, read in place. The file's bytes must outlive it.
class PackIndex {
 public:
  // Checks all but the records' content, or throws InputError. `path` is for messages.
  PackIndex(const std::string& path, std::string_view file);

  const PackSummary& summary() const { return summary_; }
  const std::string& checksum() const { return checksum_; }
  std::vector<std::string> class_names() const;

  int64_t size() const { return std::ssize(entries_) / int64_t{sizeof(PackEntry)}; }
  PackEntry entry(int64_t number) const {
    return load_part<PackEntry>(entries_.substr(number * sizeof(PackEntry)));
  }
  std::string_view name(const PackEntry& entry) const {
    return names_.substr(entry.name_offset, entry.name_bytes);
  }

 private:
  bool is_valid(const PackEntry& entry, uint64_t records_end) const;

  PackSummary summary_{};
  std::string checksum_;
  std::string_view entries_;
  std::string_view names_;
};

}  // namespace coppice::data
