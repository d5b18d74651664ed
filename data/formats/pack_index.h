#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "data/formats/pack_layout.h"

namespace coppice::data {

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
  bool is_sound(const PackEntry& entry, uint64_t records_end) const;

  PackSummary summary_{};
  std::string checksum_;
  std::string_view entries_;
  std::string_view names_;
};

}  // namespace coppice::data
