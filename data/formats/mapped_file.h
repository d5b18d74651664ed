#pragma once

#include <string>
#include <string_view>

#include "base/ledger.h"

namespace coppice::data {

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

}  // namespace coppice::data
