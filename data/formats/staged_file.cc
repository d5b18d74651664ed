#include "data/formats/staged_file.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <utility>

#include "base/error.h"
#include "base/text.h"

namespace coppice::data {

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

}  // namespace coppice::data
