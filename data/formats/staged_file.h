#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "base/descriptor.h"

namespace coppice::data {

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

}  // namespace coppice::data
