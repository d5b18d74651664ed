#include "dist/postmortem/process_limits.h"

#include <sys/resource.h>
#include <sys/sysinfo.h>

#include <cerrno>
#include <optional>
#include <vector>

#include "base/error.h"
#include "base/text.h"

namespace coppice::dist {
namespace {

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
