#include "dist/transport/shared_segment.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <filesystem>
#include <fstream>

#include "base/error.h"
#include "base/text.h"

namespace coppice::dist {
namespace {

// The same for processes that share a running kernel, process numbers and a network.
std::string machine_identity() {
  std::string boot;
  std::ifstream("/proc/sys/kernel/random/boot_id") >> boot;
  std::error_code ignored;
  return fmt::format("{}{}{}", boot, std::filesystem::read_symlink("/proc/self/ns/pid", ignored),
                     std::filesystem::read_symlink("/proc/self/ns/net", ignored));
}

// "PATH INODE MACHINE". The inode guards against a path that means another file to another process.
std::string invitation_to(const std::string& path, const Descriptor& file) {
  struct stat status{};
  fstat(file.get(), &status);
  return fmt::format("{} {} {}", path, status.st_ino, machine_identity());
}

// In a PID namespace, /proc may know this process by another number than getpid().
std::string path_in_proc(const Descriptor& file) {
  char process[32] = {};
  const bool has_proc = readlink("/proc/self", process, sizeof process - 1) > 0;
  return fmt::format("/proc/{}/fd/{}", has_proc ? process : std::to_string(getpid()), file.get());
}

}  // namespace

SharedSegment::SharedSegment(ControlChannel& control, size_t bytes, const Ledger& ledger)
    : rank_(control.rank()), bytes_(bytes) {
  if (rank_ == 0) {
    create(ledger);
    control.gather(invitation_to(path_in_proc(file_), file_));
  } else {
    open(control.gather("").front(), ledger);
  }
  control.gather("");  // Rank 0 must stay until all have opened its file.
  if (trouble_.empty()) map(ledger);
}

SharedSegment::~SharedSegment() {
  if (memory_ != nullptr) munmap(memory_, bytes_);
}

void SharedSegment::reserve(size_t offset, size_t bytes) {
  int error = trouble_.empty() ? EINTR : 0;
  while (error == EINTR) error = posix_fallocate(file_.get(), offset, bytes);
  if (error == 0) return;
  const int64_t free = sysconf(_SC_AVPHYS_PAGES) * sysconf(_SC_PAGESIZE);
  note("reserve " + readable_bytes(bytes),
       fmt::format("{}, with {} of memory free", system_message(error), readable_bytes(free)));
}

void SharedSegment::create(const Ledger& ledger) {
  // Going over this limit would be a signal, and not an error.
  if (rlimit limit{}; getrlimit(RLIMIT_FSIZE, &limit) == 0 && limit.rlim_cur < bytes_) {
    return note("create " + readable_bytes(bytes_),
                "`ulimit -f` allows only " + readable_bytes(limit.rlim_cur));
  }
  file_ = Descriptor(memfd_create("coppice-ranks", MFD_CLOEXEC), ledger);
  if (!file_.is_open() || ftruncate(file_.get(), bytes_) != 0) {
    note("create " + readable_bytes(bytes_), system_message(errno));
    file_ = {};
  }
}

void SharedSegment::open(const std::string& invitation, const Ledger& ledger) {
  const std::string path = invitation.substr(0, invitation.find(' '));
  if (!invitation.ends_with(' ' + machine_identity())) return note("open " + path, kElsewhere);
  file_ = Descriptor(::open(path.c_str(), O_RDWR | O_CLOEXEC), ledger);
  if (!file_.is_open()) return note("open " + path, system_message(errno));
  if (invitation_to(path, file_) != invitation) note("open " + path, kElsewhere);
}

void SharedSegment::map(const Ledger& ledger) {
  void* memory = mmap(nullptr, bytes_, PROT_READ | PROT_WRITE, MAP_SHARED, file_.get(), 0);
  if (memory == MAP_FAILED) return note("map " + readable_bytes(bytes_), system_message(errno));
  memory_ = static_cast<std::byte*>(memory);
  entry_ = ledger.enter(Resource::kMappings);
}

void SharedSegment::note(const std::string& action, const std::string& cause) {
  trouble_ = fmt::format("rank {} cannot {}: {}", rank_, action, cause);
}

}  // namespace coppice::dist
