#include "dist/postmortem/memory_limits.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <filesystem>
#include <fstream>

#include "base/descriptor.h"
#include "base/split.h"
#include "base/text.h"

namespace coppice::dist {
namespace {

namespace fs = std::filesystem;

struct Hierarchy {
  std::string mount;
  fs::path group;
  const char* limit_file = "";
};

// A line of /proc/self/cgroup is NUMBER:CONTROLLERS:PATH, with no controllers in version 2.
Hierarchy memory_hierarchy(const std::string& root) {
  Hierarchy found;
  std::ifstream lines(root + "/proc/self/cgroup");
  for (std::string line; std::getline(lines, line);) {
    const std::vector<std::string> fields = split(line, ':');
    if (fields.size() < 3) continue;
    const fs::path group = line.substr(fields[0].size() + fields[1].size() + 2);
    if (std::ranges::count(split(fields[1], ','), "memory") > 0) {
      return {root + "/sys/fs/cgroup/memory", group, "memory.limit_in_bytes"};
    }
    if (fields[1].empty()) found = {root + "/sys/fs/cgroup", group, "memory.max"};
  }
  return found;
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

}  // namespace

SharedLimit find_shared_limit(const std::string& root) {
  SharedLimit limit{.bytes = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE)};
  const Hierarchy hierarchy = memory_hierarchy(root);
  if (hierarchy.mount.empty()) return limit;
  // In a container only the end of the path may exist, as the mount itself.
  for (fs::path group = hierarchy.group;; group = group.parent_path()) {
    const std::string folder = hierarchy.mount + group.native();
    std::ifstream file(fmt::format("{}/{}", folder, hierarchy.limit_file));
    if (file && limit.cgroup.empty()) limit.cgroup = folder;
    if (int64_t bytes = 0; file >> bytes && bytes < limit.bytes) {
      limit.bytes = bytes;
      limit.is_cgroups = true;
    }
    if (!group.has_relative_path()) return limit;
  }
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
  const std::string verdict = fmt::format("Killed process {} (", process.pid);
  // The log's clock may lag a little. An earlier line is about an earlier holder of the pid.
  const int64_t earliest_second = process.start_tick / sysconf(_SC_CLK_TCK) - 5;
  for (const std::string& record : records_of(log)) {
    const size_t found = record.find(verdict);
    const std::vector<std::string> fields = split(record, ',');
    if (found == std::string::npos || fields.size() < 4) continue;
    if (std::atoll(fields[2].c_str()) / 1'000'000 < earliest_second) continue;
    const size_t start = record.find(';') + 1;
    return record.substr(start, record.find(')', found) + 1 - start);
  }
  return "";
}

}  // namespace coppice::dist
