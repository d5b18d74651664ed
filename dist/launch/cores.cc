#include "dist/launch/cores.h"

#include <sched.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <fstream>

namespace coppice::dist {
namespace {

int64_t cores_in_affinity_mask() {
  std::array<cpu_set_t, 8> mask{};  // One set ends at 1,024 cores.
  if (sched_getaffinity(0, sizeof mask, mask.data()) != 0) return 1;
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

}  // namespace

int usable_cores(const std::string& root) {
  int64_t cores = cores_in_affinity_mask();
  std::ifstream groups(root + "/proc/self/cgroup");
  std::string id, controllers, group;
  while (std::getline(groups, id, ':') && std::getline(groups, controllers, ':') &&
         std::getline(groups, group)) {
    const bool is_version2 = controllers.empty();
    if (!is_version2 && ("," + controllers + ",").find(",cpu,") == std::string::npos) continue;
    const std::string mount = root + (is_version2 ? "/sys/fs/cgroup" : "/sys/fs/cgroup/cpu");
    // The quota of every enclosing group binds too.
    cores = within_quota(cores, mount + group);
    for (size_t slash; (slash = group.rfind('/')) != std::string::npos;) {
      group.resize(slash);
      cores = within_quota(cores, mount + group);
    }
  }
  return static_cast<int>(std::max<int64_t>(cores, 1));
}

}  // namespace coppice::dist
