#include "base/descriptor.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <filesystem>

namespace coppice {

Descriptor::Descriptor(int number, const Ledger& ledger) : number_(number) {
  if (is_open()) entry_ = ledger.enter(Resource::kDescriptors);
}

Descriptor& Descriptor::operator=(Descriptor&& other) noexcept {
  const Descriptor previous(std::move(*this));
  number_ = std::exchange(other.number_, -1);
  entry_ = std::move(other.entry_);
  return *this;
}

Descriptor::~Descriptor() {
  if (is_open()) ::close(number_);
}

OpenFolder::OpenFolder(const std::string& path)
    : path_(std::filesystem::absolute(path)),
      folder_(::open(path.c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC)) {}

std::string OpenFolder::path() const {
  if (!folder_.is_open() || is_at(path_)) return path_;
  std::error_code ignored;
  const std::string moved =
      std::filesystem::read_symlink("/proc/self/fd/" + std::to_string(folder_.get()), ignored);
  return is_at(moved) ? moved : "";
}

bool OpenFolder::is_at(const std::string& path) const {
  struct stat own{};
  struct stat there{};
  return ::fstat(folder_.get(), &own) == 0 && ::stat(path.c_str(), &there) == 0 &&
         own.st_dev == there.st_dev && own.st_ino == there.st_ino;
}

}  // namespace coppice
