#include "dist/launch/cores.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <fstream>
#include <vector>

#include "base/text.h"
#include "dist/launch/variables.h"

namespace coppice::dist {
namespace {

int64_t cores_in_affinity_mask(pid_t process = 0) {
  std::array<cpu_set_t, 8> mask{};  // One set ends at 1,024 cores.
  if (sched_getaffinity(process, sizeof mask, mask.data()) != 0) return 1;
  return CPU_COUNT_S(sizeof mask, mask.data());
}

// Lowers `cores` to the quota of one control group. "max", -1 and no file all mean no quota.
int64_t within_quota(int64_t cores, const std::string& folder) {
  int64_t quota = 0;
  int64_t period = 0;
  if (std::ifstream version2(folder + "/cpu.max"); version2) {
    version2 >> quota >> period;
  } else {
    std::ifstream(folder + "/cpu.cfs_quota_us") >> quota;
    std::ifstream(folder + "/cpu.cfs_period_us") >> period;
  }
  return quota > 0 && period > 0 ? std::min(cores, quota / period) : cores;
}

// The folders of this process's control group and of every enclosing one, whose limits bind too.
std::vector<std::string> group_folders(const std::string& root, const std::string& controller) {
  std::vector<std::string> folders;
  std::ifstream groups(root + "/proc/self/cgroup");
  std::string id, controllers, group;
  while (std::getline(groups, id, ':') && std::getline(groups, controllers, ':') &&
         std::getline(groups, group)) {
    const bool is_version2 = controllers.empty();
    const bool is_listed =
        ("," + controllers + ",").find("," + controller + ",") != std::string::npos;
    if (!is_version2 && !is_listed) continue;
    const std::string mount = root + "/sys/fs/cgroup" + (is_version2 ? "" : "/" + controller);
    folders.push_back(mount + group);
    for (size_t slash; (slash = group.rfind('/')) != std::string::npos;) {
      group.resize(slash);
      folders.push_back(mount + group);
    }
  }
  return folders;
}

// Lowers `cores` to the number that one control group lists, as in "0-3,8".
int64_t within_cpuset(int64_t cores, const std::string& folder) {
  std::ifstream list(folder + "/cpuset.cpus.effective");
  if (!list) list = std::ifstream(folder + "/cpuset.effective_cpus");
  int64_t count = 0;
  for (int64_t first = 0; list >> first; list.ignore()) {
    int64_t last = first;
    if (list.peek() == '-') list.ignore() >> last;
    count += last - first + 1;
  }
  return count > 0 ? std::min(cores, count) : cores;
}

// Lowers `cores` to a variable's number. OpenMP allows a list, whose first is for the outer level.
int64_t within_variable(int64_t cores, const char* name) {
  const std::string text = variable(name);
  const std::optional<int> most = number_in(text.substr(0, text.find(',')), 1, INT32_MAX);
  return most ? std::min<int64_t>(cores, *most) : cores;
}

// Where the user has set none, torchrun sets OMP_NUM_THREADS=1 for want of a count of the cores.
// The environment that it started with tells the two apart.
bool is_omp_limit_torchruns_own() {
  if (!has_variable("TORCHELASTIC_RUN_ID") || has_variable("COPPICE_LAUNCHER") ||
      variable("OMP_NUM_THREADS") != "1" || variable("LOCAL_WORLD_SIZE") == "1") {
    return false;
  }
  std::ifstream entries(fmt::format("/proc/{}/environ", getppid()));
  for (std::string entry; std::getline(entries, entry, '\0');) {
    if (entry.starts_with("OMP_NUM_THREADS=")) return false;
  }
  return entries.eof();
}

}  // namespace

int cores_of_rank(int local_ranks, const std::string& root) {
  const int64_t own = cores_in_affinity_mask();
  int64_t job = std::max(own, cores_in_affinity_mask(getppid()));
  for (const std::string& folder : group_folders(root, "cpuset")) job = within_cpuset(job, folder);
  for (const std::string& folder : group_folders(root, "cpu")) job = within_quota(job, folder);
  job = within_variable(job, "SLURM_CPUS_ON_NODE");  // Not every cluster enforces it.
  return static_cast<int>(std::clamp<int64_t>(job / local_ranks, 1, own));
}

int usable_cores(const std::string& root) {
  int64_t cores = within_variable(cores_in_affinity_mask(), "SLURM_CPUS_ON_NODE");
  for (const std::string& folder : group_folders(root, "cpu")) cores = within_quota(cores, folder);
  return static_cast<int>(std::max<int64_t>(cores, 1));
}

int threads_for(int cores) {
  const int64_t most = within_variable(cores, "SLURM_CPUS_PER_TASK");
  return static_cast<int>(is_omp_limit_torchruns_own() ? most
                                                       : within_variable(most, "OMP_NUM_THREADS"));
}

std::optional<int64_t> memory_quota(const std::string& root) {
  // For no limit, version 2 writes "max", and version 1 a number close to the largest.
  constexpr int64_t kNoLimit = int64_t{1} << 62;
  int64_t least = kNoLimit;
  for (const std::string& folder : group_folders(root, "memory")) {
    for (const char* file : {"/memory.max", "/memory.limit_in_bytes"}) {
      if (int64_t bytes = 0; std::ifstream(folder + file) >> bytes) least = std::min(least, bytes);
    }
  }
  return least < kNoLimit ? std::optional(least) : std::nullopt;
}

}  // namespace coppice::dist
