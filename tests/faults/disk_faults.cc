// Faults beneath the file interface: the linker sends every write, fsync and rename through here.
// Those that touch a folder named `run` are counted over all of a job's processes, as the length of
// the file `disk-calls`.
//
//   KILL_AT=N   the Nth ends its process with SIGKILL; a write gets halfway first
//   FULL_AT=N   the disk fills up halfway through the Nth, and stays full

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <climits>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>

extern "C" {
ssize_t __real_write(int descriptor, const void* bytes, size_t size);
int __real_fsync(int descriptor);
int __real_rename(const char* from, const char* to);
}

namespace {

enum class Fault { kNone, kFillsUp, kFull, kKill };

Fault fault_for(const char* path) {
  const char* kill_at = std::getenv("KILL_AT");
  const char* at = kill_at != nullptr ? kill_at : std::getenv("FULL_AT");
  const bool is_in_run =
      std::strstr(path, "/run/") != nullptr || std::strncmp(path, "run/", 4) == 0;
  // The launcher's copies of the output come at no fixed point.
  if (at == nullptr || !is_in_run || std::strstr(path, "/logs/rank-") != nullptr) {
    return Fault::kNone;
  }
  const int counter = open("disk-calls", O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
  __real_write(counter, ".", 1);
  const off_t past = lseek(counter, 0, SEEK_CUR) - std::atol(at);
  close(counter);
  if (past == 0) return kill_at != nullptr ? Fault::kKill : Fault::kFillsUp;
  return past > 0 && kill_at == nullptr ? Fault::kFull : Fault::kNone;
}

Fault fault_for(int descriptor) {
  if (std::getenv("KILL_AT") == nullptr && std::getenv("FULL_AT") == nullptr) return Fault::kNone;
  char link[32];
  char path[PATH_MAX] = {};
  std::snprintf(link, sizeof link, "/proc/self/fd/%d", descriptor);
  return readlink(link, path, sizeof path - 1) > 0 ? fault_for(path) : Fault::kNone;
}

int suffer(Fault fault) {
  if (fault == Fault::kKill) kill(getpid(), SIGKILL);
  errno = ENOSPC;
  return -1;
}

}  // namespace

extern "C" {

ssize_t __wrap_write(int descriptor, const void* bytes, size_t size) {
  const Fault fault = fault_for(descriptor);
  if (fault == Fault::kNone) return __real_write(descriptor, bytes, size);
  if (fault == Fault::kFillsUp) return __real_write(descriptor, bytes, size / 2);
  if (fault == Fault::kKill) __real_write(descriptor, bytes, size / 2);
  return suffer(fault);
}

int __wrap_fsync(int descriptor) {
  const Fault fault = fault_for(descriptor);
  return fault == Fault::kNone ? __real_fsync(descriptor) : suffer(fault);
}

int __wrap_rename(const char* from, const char* to) {
  const Fault fault = fault_for(to);
  return fault == Fault::kNone ? __real_rename(from, to) : suffer(fault);
}
}
