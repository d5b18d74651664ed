#pragma once

#include <optional>
#include <string>

#include "base/descriptor.h"

namespace coppice::app {

// Shows that a run folder is in use. The kernel holds the lock, so it ends with its processes,
// however they end. On a file system that has no locks, every attempt succeeds.
class FolderLock {
 public:
  // Nothing if another job holds it. It waits a moment, since a killed job takes one to end.
  static std::optional<FolderLock> take(const std::string& folder);
  // For a rank whose launcher took it: the folder stays in use while either lives.
  static FolderLock share(const std::string& folder);
  static bool is_held(const std::string& folder);

 private:
  explicit FolderLock(const std::string& folder);

  Descriptor file_;
};

}  // namespace coppice::app
