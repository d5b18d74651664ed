#include "dist/system/process_id.h"

#include <sys/stat.h>
#include <sys/utsname.h>

#include <fstream>
#include <sstream>

#include "base/text.h"

namespace coppice::dist {
namespace {

struct ProcStat {
  char state = 'X';  // Dead.
  int64_t start_tick = 0;
};

// Fields 3 and 22 of /proc/PID/stat. Field 2 is a name in brackets, and may hold anything.
ProcStat stat_of(int64_t pid) {
  std::string line;
  std::getline(std::ifstream(fmt::format("/proc/{}/stat", pid)), line, '\0');
  std::istringstream fields(line.substr(line.rfind(')') + 1));
  ProcStat stat;
  fields >> stat.state;
  std::string skipped;
  for (int field = 4; field < 22; ++field) fields >> skipped;
  fields >> stat.start_tick;
  return stat;
}

std::string own_pid_space() {
  struct stat space{};
  stat("/proc/self/ns/pid", &space);
  return fmt::format("{} {}", boot_id(), space.st_ino);
}

}  // namespace

std::string host_name() {
  utsname system{};
  uname(&system);
  return system.nodename;
}

std::string boot_id() {
  std::string id;
  std::ifstream("/proc/sys/kernel/random/boot_id") >> id;
  return id;
}

ProcessId ProcessId::of(int pid) {
  ProcessId id{.pid = pid, .start_tick = stat_of(pid).start_tick};
  id.host.set(host_name());
  id.pid_space.set(own_pid_space());
  return id;
}

Liveness ProcessId::liveness() const {
  if (pid_space.view() != own_pid_space()) return Liveness::kElsewhere;
  const ProcStat now = stat_of(pid);
  if (now.start_tick != start_tick || now.state == 'Z' || now.state == 'X') return Liveness::kGone;
  return now.state == 'T' || now.state == 't' ? Liveness::kStopped : Liveness::kRunning;
}

}  // namespace coppice::dist
