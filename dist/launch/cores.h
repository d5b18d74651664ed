#pragma once

#include <cstdint>
#include <optional>
#include <string>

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

}  // namespace coppice::dist
