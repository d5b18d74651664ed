#include "dist/transport/shared_segment.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>

#include "base/error.h"

namespace coppice::dist {
namespace {

// "PATH INODE". The inode guards against a path that means another file to another process.
std::string invitation_to(const std::string& path, const Descriptor& file) {
  struct stat status{};
  fstat(file.get(), &status);
  return concat_text(path, ' ', status.st_ino);
}

// In a PID namespace, /proc may know this process by another number than getpid().
std::string path_in_proc(const Descriptor& file) {
  char process[32] = {};
  const bool has_proc = readlink("/proc/self", process, sizeof process - 1) > 0;
  return concat_text("/proc/", has_proc ? process : std::to_string(getpid()), "/fd/", file.get());
}

}  // namespace

SharedSegment::SharedSegment(ControlChannel& control, size_t bytes, const Ledger& ledger)
    : control_(control), bytes_(bytes) {
  if (control.rank() == 0) {
    create(ledger);
    control.gather(invitation_to(path_in_proc(file_), file_));
  } else {
    open(control.gather("").front(), ledger);
  }
  control.gather("");  // Rank 0 must stay until all have opened its file.
  void* memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file_.get(), 0);
  if (memory == MAP_FAILED) give_up("map " + readable_bytes(bytes), system_message(errno));
  memory_ = static_cast<std::byte*>(memory);
  entry_ = ledger.enter(Resource::kMappings);
}

SharedSegment::~SharedSegment() { munmap(memory_, bytes_); }

void SharedSegment::reserve(size_t offset, size_t bytes) {
  int error = EINTR;
  while (error == EINTR) error = posix_fallocate(file_.get(), offset, bytes);
  if (error != 0) give_up("reserve " + readable_bytes(bytes), system_message(error));
}

void SharedSegment::create(const Ledger& ledger) {
  file_ = Descriptor(memfd_create("coppice-ranks", MFD_CLOEXEC), ledger);
  if (!file_.is_open() || ftruncate(file_.get(), bytes_) != 0) {
    give_up("create " + readable_bytes(bytes_), system_message(errno));
  }
}

void SharedSegment::open(const std::string& invitation, const Ledger& ledger) {
  const std::string path = invitation.substr(0, invitation.find(' '));
  file_ = Descriptor(::open(path.c_str(), O_RDWR | O_CLOEXEC), ledger);
  if (!file_.is_open()) give_up("open " + path, system_message(errno));
  if (invitation_to(path, file_) != invitation) {
    give_up("open " + path, "rank 0 is on another machine or in another container");
  }
}

void SharedSegment::give_up(const std::string& action, const std::string& cause) {
  control_.give_up(concat_text("shared memory: rank ", control_.rank(), " cannot ", action, ": ",
                               cause, ". Use the TCP transport."));
}

}  // namespace coppice::dist
