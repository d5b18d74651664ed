#include "apps/output/folder_lock.h"

#include <fcntl.h>

#include <cerrno>
#include <chrono>
#include <thread>

#include "base/error.h"

namespace coppice::app {
namespace {

constexpr auto kRetryInterval = std::chrono::milliseconds(5);
constexpr int kTries = 400;

std::string lock_path(const std::string& folder) { return folder + "/lock"; }

// False only if another holder is in the way. These locks belong to the open file, so unlike
// POSIX's own they survive a look at the file from elsewhere in the process.
bool set_lock(const Descriptor& file, short kind) {
  struct flock whole{.l_type = kind, .l_whence = SEEK_SET};
  return fcntl(file.get(), F_OFD_SETLK, &whole) == 0 || (errno != EAGAIN && errno != EACCES);
}

}  // namespace

FolderLock::FolderLock(const std::string& folder)
    : file_(open(lock_path(folder).c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666)) {
  if (!file_.is_open()) {
    refuse_input(folder, ": cannot write to the run folder: ", system_message(errno),
                 ". Give --out a folder that you can write to.");
  }
}

std::optional<FolderLock> FolderLock::take(const std::string& folder) {
  FolderLock lock(folder);
  for (int tries = 1; !set_lock(lock.file_, F_WRLCK); ++tries) {
    if (tries == kTries) return std::nullopt;
    std::this_thread::sleep_for(kRetryInterval);
  }
  set_lock(lock.file_, F_RDLCK);  // Lets share() in, and still keeps take() out.
  return lock;
}

FolderLock FolderLock::share(const std::string& folder) {
  FolderLock lock(folder);
  if (!set_lock(lock.file_, F_RDLCK)) fail(folder, ": another run has taken the run folder");
  return lock;
}

bool FolderLock::is_held(const std::string& folder) {
  const Descriptor file(open(lock_path(folder).c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  struct flock whole{.l_type = F_WRLCK, .l_whence = SEEK_SET};
  return file.is_open() && fcntl(file.get(), F_OFD_GETLK, &whole) == 0 && whole.l_type != F_UNLCK;
}

}  // namespace coppice::app
