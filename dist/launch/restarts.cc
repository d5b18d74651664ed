#include "dist/launch/restarts.h"

#include <unistd.h>

#include <cstdint>
#include <fstream>
#include <iterator>

#include "base/sha256.h"
#include "base/text.h"
#include "dist/launch/variables.h"

namespace coppice::dist {
namespace {

std::string restarter() {
  // A requeued job keeps its number, and none of its processes.
  if (has_variable("SLURM_JOB_ID")) return "slurm " + variable("SLURM_JOB_ID");
  if (!has_variable("TORCHELASTIC_RESTART_COUNT")) return "";
  const std::string run = variable("TORCHELASTIC_RUN_ID");
  // Among several nodes, rank 0 may come back under another launcher.
  const bool has_other_nodes = is_one_of_several("GROUP_RANK", "GROUP_WORLD_SIZE");
  if (!has_other_nodes) return fmt::format("{} {}", run, getppid());
  return run != "none" ? run : variable("MASTER_ADDR");
}

}  // namespace

int read_restart_count() {
  int count = 0;
  for (const char* name : {"TORCHELASTIC_RESTART_COUNT", "SLURM_RESTART_COUNT"}) {
    if (has_variable(name)) count += number_variable(name, 0, INT32_MAX / 2);
  }
  return count;
}

std::string restart_identity() {
  const std::string job = restarter();
  if (job.empty()) return "";
  // A job script may run several commands.
  std::ifstream file("/proc/self/cmdline");
  const std::string command(std::istreambuf_iterator<char>(file), {});
  return fmt::format("{} {}\n", job, sha256(command));
}

}  // namespace coppice::dist
