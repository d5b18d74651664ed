#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "dist/system/process_id.h"

// The limits that cgroups, schedulers and `ulimit` put on this process.

namespace coppice::dist {

// How many cores this process can keep busy: those in its affinity mask, or fewer if a control
// group caps its CPU time, as containers do, or Slurm has given its job fewer. At least 1. /proc
// and /sys are read under `root`.
int usable_cores(const std::string& root = "");

// For one of `local_ranks` ranks on this machine: its share of the job's cores. A launcher may have
// bound it to that share already.
int cores_of_rank(int local_ranks, const std::string& root = "");

// The most threads that a rank starts unasked: `cores`, unless OMP_NUM_THREADS or
// SLURM_CPUS_PER_TASK is less.
int threads_for(int cores);

// The most bytes that a control group lets this process and its siblings use, if one sets a limit.
std::optional<int64_t> memory_quota(const std::string& root = "");

// The memory that all of the job's processes on this machine share.
struct SharedLimit {
  std::string cgroup;  // The folder of this process's memory cgroup, of version 1 or 2, or "".
  int64_t bytes = 0;   // The least that it or a cgroup above it allows, or else the machine's.
  bool is_cgroups = false;
};

SharedLimit find_shared_limit(const std::string& root = "");

// How many processes of the cgroup have been killed for want of memory. 0 if it does not say.
int64_t oom_kills_in(const std::string& cgroup);

// The kernel's line on killing this process for want of memory. "" if there is none, or if the log
// may not be read.
std::string oom_line_about(const ProcessId& process, const std::string& log = "/dev/kmsg");

// The system says "Resource temporarily unavailable" or "out of memory" where the cause is a
// `ulimit`. Returns an error's message, with any limit that is set and may have caused it.
std::string with_process_limits(const std::string& message);

}  // namespace coppice::dist
