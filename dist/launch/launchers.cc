#include "dist/launch/launchers.h"

#include <algorithm>
#include <sstream>
#include <vector>

#include "base/split.h"
#include "dist/launch/variables.h"

namespace coppice::dist {
namespace {

// Reads PREFIX + RANK, SIZE, LOCAL_RANK and LOCAL_SIZE.
Membership ranks_with_prefix(Launcher launcher, const std::string& prefix) {
  Membership member{.launcher = launcher};
  member.size = number_variable((prefix + "SIZE").c_str(), 1, kMaxRanks);
  member.rank = number_variable((prefix + "RANK").c_str(), 0, member.size - 1);
  member.local_size = number_variable((prefix + "LOCAL_SIZE").c_str(), 1, member.size);
  member.local_rank = number_variable((prefix + "LOCAL_RANK").c_str(), 0, member.local_size - 1);
  return member;
}

Placement from_torch_variables() {
  Membership member{.launcher = has_variable("COPPICE_LAUNCHER")      ? Launcher::kCoppice
                                : has_variable("TORCHELASTIC_RUN_ID") ? Launcher::kTorchrun
                                                                      : Launcher::kVariables};
  member.size = number_variable("WORLD_SIZE", 1, kMaxRanks);
  member.rank = number_variable("RANK", 0, member.size - 1);
  const std::string host = variable("MASTER_ADDR");
  if (member.size > 1 && host.empty()) refuse_variable("MASTER_ADDR", "is missing");

  const bool is_local = host == "localhost" || host.starts_with("127.");
  member.local_rank = is_local ? member.rank : 0;
  if (has_variable("LOCAL_RANK"))
    member.local_rank = number_variable("LOCAL_RANK", 0, member.size - 1);
  if (has_variable("LOCAL_WORLD_SIZE")) {
    member.local_size = number_variable("LOCAL_WORLD_SIZE", member.local_rank + 1, member.size);
  } else {
    // The fewest that there can be, short of all: the ranks must agree on whether they are.
    member.local_size =
        is_local ? member.size : std::clamp(member.size - 1, 1, member.local_rank + 1);
  }
  const std::string run = variable("TORCHELASTIC_RUN_ID");
  return {member, run.empty() || run == "none" ? allocation_name() : run};
}

Placement from_mpirun() {
  // The first is a random key, and the second the job's number.
  return {ranks_with_prefix(Launcher::kMpirun, "OMPI_COMM_WORLD_"),
          variable("OMPI_MCA_orte_precondition_transports") + variable("PMIX_NAMESPACE")};
}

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
  refuse_variable("SLURM_STEP_TASKS_PER_NODE", "is '", counts,
                  "', which does not count this node's tasks");
}

Placement from_srun() {
  Membership member{.launcher = Launcher::kSlurm};
  member.size = number_variable("SLURM_STEP_NUM_TASKS", 1, kMaxRanks);
  member.rank = number_variable("SLURM_PROCID", 0, member.size - 1);
  member.local_size =
      slurm_tasks_on(number_variable("SLURM_NODEID", 0, member.size - 1), member.size);
  member.local_rank = number_variable("SLURM_LOCALID", 0, member.local_size - 1);
  member.address = first_slurm_host(variable("SLURM_STEP_NODELIST"));
  return {member, allocation_name() + '.' + variable("SLURM_STEP_ID")};
}

struct LsfHost {
  std::string name;
  int slots = 0;
};

// LSB_MCPU_HOSTS is "hostA 4 hostB 4".
std::vector<LsfHost> lsf_hosts() {
  std::vector<LsfHost> hosts;
  std::istringstream words(variable("LSB_MCPU_HOSTS"));
  for (LsfHost host; words >> host.name >> host.slots && host.slots > 0;) hosts.push_back(host);
  return hosts;
}

Placement from_jsrun() {
  Membership member = ranks_with_prefix(Launcher::kLsf, "JSM_NAMESPACE_");
  // A first host with one slot is the launch node, which runs the job script and no task.
  const std::vector<LsfHost> hosts = lsf_hosts();
  if (!hosts.empty()) member.address = hosts[hosts.size() > 1 && hosts[0].slots == 1 ? 1 : 0].name;
  return {member, allocation_name() + '.' + variable("PMIX_NAMESPACE")};
}

// One task for each slot, numbered from 1 in the order of the hosts.
Placement from_blaunch() {
  Membership member{.launcher = Launcher::kLsf};
  member.size = number_variable("LSB_DJOB_NUMPROC", 1, kMaxRanks);
  member.rank = number_variable("LSF_PM_TASKID", 1, member.size) - 1;
  member.local_rank = member.rank;
  const std::vector<LsfHost> hosts = lsf_hosts();
  for (const LsfHost& host : hosts) {
    if (member.local_rank < host.slots) {
      member.local_size = std::min(host.slots, member.size);
      member.address = hosts[0].name;
      return {member, allocation_name()};
    }
    member.local_rank -= host.slots;
  }
  refuse_variable("LSB_MCPU_HOSTS", "has no slot for task ", member.rank + 1);
}

// A scheduler starts job scripts and shells with its variables too. Those have no peers, and are
// free to start ranks of their own.
bool is_one_of_several(const char* rank, const char* size) {
  return has_variable(rank) && has_variable(size) && variable(size) != "1";
}

}  // namespace

std::optional<Placement> read_placement() {
  if (has_variable("RANK") && has_variable("WORLD_SIZE")) return from_torch_variables();
  if (has_variable("JSM_NAMESPACE_RANK")) {  // jsrun sets mpirun's variables as well.
    if (is_one_of_several("JSM_NAMESPACE_RANK", "JSM_NAMESPACE_SIZE")) return from_jsrun();
    return std::nullopt;
  }
  if (has_variable("OMPI_COMM_WORLD_RANK")) return from_mpirun();
  if (is_one_of_several("SLURM_PROCID", "SLURM_STEP_NUM_TASKS") &&
      !has_variable("SLURM_PTY_PORT")) {
    return from_srun();
  }
  if (is_one_of_several("LSF_PM_TASKID", "LSB_DJOB_NUMPROC")) return from_blaunch();
  return std::nullopt;
}

std::string allocation_name() {
  if (has_variable("SLURM_JOB_ID")) {
    return concat_text("slurm ", variable("SLURM_JOB_ID"), '.', variable("SLURM_RESTART_COUNT"));
  }
  if (has_variable("LSB_JOBID")) {
    return concat_text("lsf ", variable("LSB_JOBID"), '.', variable("LSB_JOBINDEX"));
  }
  return "";
}

void read_network_variables(Membership& member) {
  if (has_variable("COPPICE_INTERFACE")) member.interface = variable("COPPICE_INTERFACE");
  if (has_variable("COPPICE_LINK_TIMEOUT")) {
    member.link_timeout = std::chrono::seconds(number_variable("COPPICE_LINK_TIMEOUT", 5, 86400));
  }
}

}  // namespace coppice::dist
