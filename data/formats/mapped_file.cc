#include "data/formats/mapped_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>

#include "base/descriptor.h"
#include "base/error.h"
#include "base/text.h"

namespace coppice::data {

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

}  // namespace coppice::data
