#include "dist/system/limits.h"

#include <fcntl.h>
#include <sched.h>
#include <sys/resource.h>
#include <sys/sysinfo.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdint>
#include <cstdlib>
#include <fstream>
#include <optional>
#include <vector>

#include "base/descriptor.h"
#include "base/error.h"
#include "base/strings.h"
#include "base/text.h"
#include "dist/system/environment.h"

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
std::vector<std::string> cgroup_folders(const std::string& root, const std::string& controller) {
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

// The least limit of this process's memory cgroups, if that is under `most`.
SharedLimit memory_limit_under(int64_t most, const std::string& root) {
  SharedLimit limit{.bytes = most};
  // In a container only the last folder may exist, which is the mount itself.
  for (const std::string& folder : cgroup_folders(root, "memory")) {
    for (const char* name : {"/memory.max", "/memory.limit_in_bytes"}) {
      std::ifstream file(folder + name);
      if (file && limit.cgroup.empty()) limit.cgroup = folder;
      if (int64_t bytes = 0; file >> bytes && bytes < limit.bytes) {
        limit.bytes = bytes;
        limit.is_cgroups = true;
      }
    }
  }
  return limit;
}

// The log's records, each "LEVEL,NUMBER,MICROSECONDS,FLAGS;TEXT". A read gives one at a time.
std::vector<std::string> records_of(const std::string& log) {
  const Descriptor file(open(log.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC));
  std::string text;
  std::string buffer(8192, '\0');
  while (true) {
    const ssize_t count = read(file.get(), buffer.data(), buffer.size());
    if (count < 0 && errno == EPIPE) continue;  // That record has just been overwritten.
    if (count <= 0) return split(text, '\n');
    text.append(buffer, 0, count);
  }
}

std::optional<int64_t> limit_on(int resource) {
  rlimit limit{};
  if (getrlimit(resource, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY) return std::nullopt;
  return static_cast<int64_t>(limit.rlim_cur);
}

// Nearly every system sets this limit, mostly far out of reach.
std::optional<int64_t> reachable_limit_on_threads() {
  constexpr int64_t kMostThreadsOfAJob = 4096;
  struct sysinfo machine{};
  sysinfo(&machine);
  const std::optional<int64_t> limit = limit_on(RLIMIT_NPROC);
  return limit <= machine.procs + kMostThreadsOfAJob ? limit : std::nullopt;
}

}  // namespace

int cores_of_rank(int local_ranks, const std::string& root) {
  const int64_t own = cores_in_affinity_mask();
  int64_t job = std::max(own, cores_in_affinity_mask(getppid()));
  for (const std::string& folder : cgroup_folders(root, "cpuset")) job = within_cpuset(job, folder);
  for (const std::string& folder : cgroup_folders(root, "cpu")) job = within_quota(job, folder);
  job = within_variable(job, "SLURM_CPUS_ON_NODE");  // Not every cluster enforces it.
  return static_cast<int>(std::clamp<int64_t>(job / local_ranks, 1, own));
}

int usable_cores(const std::string& root) {
  int64_t cores = within_variable(cores_in_affinity_mask(), "SLURM_CPUS_ON_NODE");
  for (const std::string& folder : cgroup_folders(root, "cpu")) cores = within_quota(cores, folder);
  return static_cast<int>(std::max<int64_t>(cores, 1));
}

int threads_for(int cores) {
  const int64_t most = within_variable(cores, "SLURM_CPUS_PER_TASK");
  return static_cast<int>(is_omp_limit_torchruns_own() ? most
                                                       : within_variable(most, "OMP_NUM_THREADS"));
}

std::optional<int64_t> memory_quota(const std::string& root) {
  // For no limit, version 2 writes "max", and version 1 a number close to the largest.
  const SharedLimit limit = memory_limit_under(int64_t{1} << 62, root);
  return limit.is_cgroups ? std::optional(limit.bytes) : std::nullopt;
}

SharedLimit find_shared_limit(const std::string& root) {
  return memory_limit_under(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE), root);
}

int64_t oom_kills_in(const std::string& cgroup) {
  if (cgroup.empty()) return 0;
  for (const char* name : {"/memory.events", "/memory.oom_control"}) {
    std::ifstream file(cgroup + name);
    int64_t count = 0;
    for (std::string key; file >> key >> count;) {
      if (key == "oom_kill") return count;
    }
  }
  return 0;
}

std::string oom_line_about(const ProcessId& process, const std::string& log) {
  const std::string wanted = fmt::format("Killed process {} (", process.pid);
  // The log's clock may lag a little. An earlier line is about an earlier holder of the pid.
  const int64_t earliest_second = process.start_tick / sysconf(_SC_CLK_TCK) - 5;
  for (const std::string& record : records_of(log)) {
    const size_t found = record.find(wanted);
    const std::vector<std::string> fields = split(record, ',');
    if (found == std::string::npos || fields.size() < 4) continue;
    if (std::atoll(fields[2].c_str()) / 1'000'000 < earliest_second) continue;
    const size_t start = record.find(';') + 1;
    return record.substr(start, record.find(')', found) + 1 - start);
  }
  return "";
}

std::string with_process_limits(const std::string& message) {
  const auto says = [&](const std::string& text) { return message.find(text) != message.npos; };
  const bool lacks_thread = says(system_message(EAGAIN));
  const bool lacks_memory =
      says(system_message(ENOMEM)) || says("out of host memory") || says("out of memory on cpu");
  if (!lacks_thread && !lacks_memory) return message;

  std::vector<std::string> limits;
  if (const auto most = reachable_limit_on_threads(); most && lacks_thread) {
    limits.push_back(fmt::format("`ulimit -u` allows this user only {} processes and threads",
                                 with_commas(*most)));
  }
  // A thread needs memory too, for its stack.
  for (const auto& [resource, flag] : {std::pair{RLIMIT_DATA, 'd'}, {RLIMIT_AS, 'v'}}) {
    if (const auto bytes = limit_on(resource)) {
      limits.push_back(fmt::format("`ulimit -{}` allows only {}", flag, readable_bytes(*bytes)));
    }
  }
  if (limits.empty()) return message;
  return fmt::format("{}{}{}: raise that{}", message, message.ends_with('.') ? " " : ". ",
                     join(limits, ", and "),
                     lacks_thread ? ", or use fewer ranks and threads." : ".");
}

}  // namespace coppice::dist
