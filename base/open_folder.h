#pragma once

#include <fcntl.h>
#include <sys/stat.h>

#include <filesystem>
#include <string>

#include "base/descriptor.h"

namespace coppice {

// A folder itself, and not its name, which another may take while a long job runs.
class OpenFolder {
 public:
  OpenFolder() = default;
  explicit OpenFolder(const std::string& path)
      : path_(std::filesystem::absolute(path)),
        folder_(open(path.c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC)) {}

  // Where it is now, or "" if it has been deleted.
  std::string path() const {
    if (!folder_.is_open() || is_at(path_)) return path_;
    std::error_code ignored;
    const std::string moved =
        std::filesystem::read_symlink("/proc/self/fd/" + std::to_string(folder_.get()), ignored);
    return is_at(moved) ? moved : "";
  }

 private:
  bool is_at(const std::string& path) const {
    struct stat own{};
    struct stat there{};
    return fstat(folder_.get(), &own) == 0 && stat(path.c_str(), &there) == 0 &&
           own.st_dev == there.st_dev && own.st_ino == there.st_ino;
  }

  std::string path_;
  Descriptor folder_;
};

}  // namespace coppice
