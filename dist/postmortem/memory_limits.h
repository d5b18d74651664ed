#pragma once

#include <cstdint>
#include <string>

#include "dist/postmortem/process_id.h"

// What the system says about its limits on memory, and whom it has killed for passing them.
namespace coppice::dist {

struct SharedLimit {
  std::string cgroup;  // The folder of this process's memory cgroup, of version 1 or 2, or "".
  int64_t bytes = 0;   // The least that it or a cgroup above it allows, or else the machine's.
  bool is_cgroups = false;
};

// `root` is what /proc and /sys lie in.
SharedLimit find_shared_limit(const std::string& root = "");

// How many processes of the cgroup have been killed for want of memory. 0 if it does not say.
int64_t oom_kills_in(const std::string& cgroup);

// The kernel's line on killing this process for want of memory. "" if there is none, or if the log
// may not be read.
std::string oom_line_about(const ProcessId& process, const std::string& log = "/dev/kmsg");

}  // namespace coppice::dist
