#include "apps/run/folder_lock.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <chrono>
#include <filesystem>
#include <sstream>
#include <thread>
#include <tuple>

#include "base/error.h"
#include "base/text.h"
#include "dist/system/process_id.h"

namespace coppice::app {
namespace {

namespace fs = std::filesystem;

constexpr auto kRetryInterval = std::chrono::milliseconds(5);
constexpr int kTries = 400;
constexpr std::string_view kOwnerMark = "coppice ";
// An owner on another machine counts as live for this long after it last wrote.
constexpr auto kLongestSilence = std::chrono::minutes(10);

enum class Answer { kLocked, kBusy, kNoLocks };

std::string lock_path(const std::string& folder) { return folder + "/lock"; }

// These locks belong to the open file, so unlike POSIX's own they survive a look at the file from
// elsewhere in the process.
Answer set_lock(const Descriptor& file, short kind) {
  struct flock whole{.l_type = kind, .l_whence = SEEK_SET};
  if (fcntl(file.get(), F_OFD_SETLK, &whole) == 0) return Answer::kLocked;
  return errno == EAGAIN || errno == EACCES ? Answer::kBusy : Answer::kNoLocks;
}

// "coppice HOST PID TIME START", or "" if the folder has no owner.
std::string owner_of(const std::string& folder) {
  std::array<char, 512> line{};
  const Descriptor file(open(lock_path(folder).c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  std::ignore = pread(file.get(), line.data(), line.size() - 1, 0);
  return line.data();
}

bool has_live_owner(const std::string& folder) {
  std::string host;
  int64_t time = 0;
  dist::ProcessId owner = dist::ProcessId::of(getpid());
  if (!(std::istringstream(owner_of(folder)) >> host >> host >> owner.pid >> time >>
        owner.start_tick))
    return false;
  if (host == owner.host.view()) return owner.liveness() != dist::Liveness::kGone;
  std::error_code error;
  return fs::last_write_time(lock_path(folder), error) >
         fs::file_time_type::clock::now() - kLongestSilence;
}

}  // namespace

FolderLock::FolderLock(const std::string& folder)
    : folder_(folder), file_(open(lock_path(folder).c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666)) {
  if (!file_.is_open()) {
    refuse_fmt("{}: cannot write to the run folder: {}. Give --out a folder that you can write to.",
               folder, system_message(errno));
  }
}

FolderLock::~FolderLock() {
  if (frees_by_hand_ && file_.is_open() && owner_of(folder_) == owner_) {
    std::ignore = ftruncate(file_.get(), 0);
  }
}

std::optional<FolderLock> FolderLock::take(const std::string& folder) {
  FolderLock lock(folder);
  Answer answer = set_lock(lock.file_, F_WRLCK);
  for (int tries = 1;
       answer == Answer::kBusy || (answer == Answer::kNoLocks && has_live_owner(folder)); ++tries) {
    if (tries == kTries) return std::nullopt;
    std::this_thread::sleep_for(kRetryInterval);
    answer = set_lock(lock.file_, F_WRLCK);
  }
  // If two jobs get here at once, the later line stands, and the other job ends before it writes.
  // On a full disk the next write says so.
  const dist::ProcessId self = dist::ProcessId::of(getpid());
  const std::string line =
      fmt::format("{}{} {} {} {}\n", kOwnerMark, self.host.view(), self.pid,
                  std::chrono::system_clock::now().time_since_epoch().count(), self.start_tick);
  const bool is_written = ftruncate(lock.file_.get(), 0) == 0 &&
                          pwrite(lock.file_.get(), line.data(), line.size(), 0) == std::ssize(line);
  if (is_written) fdatasync(lock.file_.get());  // For other machines to see.
  lock.owner_ = is_written ? line : owner_of(folder);
  lock.frees_by_hand_ = answer == Answer::kNoLocks;
  set_lock(lock.file_, F_RDLCK);  // Lets share() in, and still keeps take() out.
  return lock;
}

FolderLock FolderLock::share(const std::string& folder, const std::string& owner) {
  if (owner_of(folder) == owner) {
    FolderLock lock(folder);
    lock.owner_ = owner;
    if (set_lock(lock.file_, F_RDLCK) != Answer::kBusy) return lock;
  }
  refuse_fmt("{}: is no longer this run's folder. If you moved it, resume it where it now is.",
             folder);
}

bool FolderLock::is_held(const std::string& folder) {
  const Descriptor file(open(lock_path(folder).c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  if (!file.is_open()) return false;
  struct flock whole{.l_type = F_WRLCK, .l_whence = SEEK_SET};
  return fcntl(file.get(), F_OFD_GETLK, &whole) == 0 ? whole.l_type != F_UNLCK
                                                     : has_live_owner(folder);
}

bool FolderLock::is_name_taken(const std::string& folder) {
  const std::string line = owner_of(folder);
  return !kOwnerMark.starts_with(line.substr(0, kOwnerMark.size()));
}

std::string FolderLock::folder() const {
  futimens(file_.get(), nullptr);  // A sign of life.
  if (owner_of(folder_) == owner_) return folder_;
  std::error_code error;
  const fs::path file = fs::read_symlink(fmt::format("/proc/self/fd/{}", file_.get()), error);
  const bool is_deleted = file.filename() != "lock";
  if (!is_deleted && owner_of(file.parent_path()) == owner_) return file.parent_path();
  fail_fmt("{}{}, so this run has nowhere to write. Start it again, with a folder of its own.",
           folder_,
           is_deleted ? ": the run folder, or its lock, was deleted while the run was live"
                      : ": another run has taken the run folder");
}

}  // namespace coppice::app
