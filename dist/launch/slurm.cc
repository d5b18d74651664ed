#include "dist/launch/slurm.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>

#include "base/split.h"
#include "base/text.h"
#include "dist/launch/variables.h"

namespace coppice::dist {
namespace {

// "gpu[07-09,12]-ib,cpu1" starts with "gpu07-ib".
std::string first_slurm_host(const std::string& list) {
  std::string host;
  for (size_t at = 0; at < list.size() && list[at] != ','; ++at) {
    if (list[at] != '[') {
      host += list[at];
      continue;
    }
    host += list.substr(at + 1, list.find_first_of(",-]", at) - at - 1);
    at = std::min(list.find(']', at), list.size());
  }
  return host;
}

// "4(x2),3" means four tasks on each of two nodes, and three on a third.
int slurm_tasks_on(int node, int most) {
  const std::string counts = variable("SLURM_STEP_TASKS_PER_NODE");
  for (const std::string& run : split(counts, ',')) {
    const size_t open = run.find("(x");
    const std::optional<int> tasks = number_in(run.substr(0, open), 1, most);
    const std::optional<int> nodes =
        open == std::string::npos ? 1
                                  : number_in(run.substr(open + 2, run.size() - open - 3), 1, most);
    if (!tasks || !nodes) break;
    if ((node -= *nodes) < 0) return *tasks;
  }
  refuse_variable("SLURM_STEP_TASKS_PER_NODE", "is '{}', which does not count this node's tasks",
                  counts);
}

// `srun --ntasks 4 --pty bash` has a terminal in its first task. The variable that tells of it is
// passed down to every later step, so it is the terminal that counts: a shell with job control
// gives each command a process group, apart from the session's own.
bool was_typed_at_shell() {
  return has_variable("SLURM_PTY_PORT") && variable("SLURM_PROCID") == "0" &&
         getpgrp() != getsid(0) && Descriptor(open("/dev/tty", O_RDONLY | O_CLOEXEC)).is_open();
}

// A job that is submitted from within a step inherits that step's variables.
bool is_in_job_script() {
  std::ifstream words("/proc/" + variable("SLURM_TASK_PID") + "/cmdline");
  for (std::string word; has_variable("SLURM_TASK_PID") && std::getline(words, word, '\0');) {
    if (word.ends_with("/slurm_script")) return true;
  }
  return false;
}

}  // namespace

std::optional<Membership> place_in_slurm_step() {
  if (!is_one_of_several("SLURM_PROCID", "SLURM_STEP_NUM_TASKS") || was_typed_at_shell() ||
      is_in_job_script()) {
    return std::nullopt;
  }
  Membership member{.launcher = Launcher::kSlurm};
  member.size = number_variable("SLURM_STEP_NUM_TASKS", 1, kMaxRanks);
  member.rank = number_variable("SLURM_PROCID", 0, member.size - 1);
  member.local_size =
      slurm_tasks_on(number_variable("SLURM_NODEID", 0, member.size - 1), member.size);
  member.local_rank = number_variable("SLURM_LOCALID", 0, member.local_size - 1);
  member.address = first_slurm_host(variable("SLURM_STEP_NODELIST"));
  member.job_name = fmt::format("slurm {}.{}", variable("SLURM_JOB_ID"), variable("SLURM_STEP_ID"));
  return member;
}

}  // namespace coppice::dist
