#pragma once

#include <optional>
#include <string>

#include "base/descriptor.h"

namespace coppice::app {

// A job's sole use of a run folder. The kernel holds a lock on the file `lock`, which ends with the
// job's processes, however they end. The file also names its owner, which serves where the file
// system has no locks, and lets a job see that a folder is no longer its own.
class FolderLock {
 public:
  // Nothing if another job holds it. It waits a moment, since a killed job takes one to end.
  static std::optional<FolderLock> take(const std::string& folder);
  // For a rank whose launcher took it: the folder stays in use while either lives.
  static FolderLock share(const std::string& folder, const std::string& owner);
  static bool is_held(const std::string& folder);
  // Whether the folder has a file `lock` that is not ours.
  static bool is_name_taken(const std::string& folder);

  FolderLock(FolderLock&&) noexcept = default;
  FolderLock& operator=(FolderLock&&) noexcept = default;
  ~FolderLock();

  const std::string& owner() const { return owner_; }
  // Where to write: ask before each write, since people rename a live run's folder, and start
  // another in its place. Throws if it has been deleted, or another job has taken it.
  std::string folder() const;

 private:
  explicit FolderLock(const std::string& folder);

  std::string folder_;
  Descriptor file_;
  std::string owner_;
  bool frees_by_hand_ = false;
};

}  // namespace coppice::app
