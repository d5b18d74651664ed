#include "dist/rendezvous/launchers.h"

#include <fcntl.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <fstream>
#include <iterator>
#include <sstream>
#include <vector>

#include "base/descriptor.h"
#include "base/sha256.h"
#include "base/strings.h"
#include "base/text.h"
#include "dist/system/environment.h"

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

// This process's place among the tasks that srun started. Nothing in a job script, in a command
// typed at an interactive shell, or in a step of one task.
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

// The variables that hold a rank's four numbers.
struct Names {
  const char* rank;
  const char* size;
  const char* local_rank;
  const char* local_size;
};

constexpr Names kTorch = {"RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE"};
constexpr Names kJsrun = {"JSM_NAMESPACE_RANK", "JSM_NAMESPACE_SIZE", "JSM_NAMESPACE_LOCAL_RANK",
                          "JSM_NAMESPACE_LOCAL_SIZE"};
constexpr Names kOpenMpi = {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE",
                            "OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_SIZE"};
// Hydra is the mpiexec of MPICH, Intel MPI and MVAPICH.
constexpr Names kHydra = {"PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS"};
constexpr Names kMpirunRsh = {"MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE",
                              "MV2_COMM_WORLD_LOCAL_RANK", "MV2_COMM_WORLD_LOCAL_SIZE"};
constexpr Names kOtherPmi = {"PMI_RANK", "PMI_SIZE", "PMI_LOCAL_RANK", "PMI_LOCAL_SIZE"};

constexpr const char* kToRunApart =
    " For a separate job in each process, put `coppice launch --standalone` before the program.";

Membership read_ranks(Launcher launcher, const Names& names) {
  Membership member{.launcher = launcher};
  member.size = number_variable(names.size, 1, kMaxRanks);
  member.rank = number_variable(names.rank, 0, member.size - 1);

  const std::string host = variable("MASTER_ADDR");
  const bool is_local = host == "localhost" || host.starts_with("127.");
  member.local_rank = is_local ? member.rank : 0;
  if (has_variable(names.local_rank)) {
    member.local_rank = number_variable(names.local_rank, 0, member.size - 1);
  }
  if (has_variable(names.local_size)) {
    member.local_size = number_variable(names.local_size, member.local_rank + 1, member.size);
  } else {
    // The fewest that there can be, short of all: the ranks must agree on whether they are.
    member.local_size =
        is_local ? member.size : std::clamp(member.size - 1, 1, member.local_rank + 1);
  }
  return member;
}

// The scheduler's job that this process is part of, as a rank or not. Empty if there is none.
std::string allocation_name() {
  if (has_variable("SLURM_JOB_ID")) return "slurm " + variable("SLURM_JOB_ID");
  if (has_variable("LSB_JOBID")) {
    return fmt::format("lsf {}.{}", variable("LSB_JOBID"), variable("LSB_JOBINDEX"));
  }
  return has_variable("PBS_JOBID") ? "pbs " + variable("PBS_JOBID") : "";
}

Membership from_torch_variables() {
  Membership member = read_ranks(has_variable("COPPICE_LAUNCHER")      ? Launcher::kCoppice
                                 : has_variable("TORCHELASTIC_RUN_ID") ? Launcher::kTorchrun
                                                                       : Launcher::kVariables,
                                 kTorch);
  if (member.size > 1 && !has_variable("MASTER_ADDR")) refuse_variable("MASTER_ADDR", "is missing");
  const std::string run = variable("TORCHELASTIC_RUN_ID");
  member.job_name = run.empty() || run == "none" ? default_job_name() : run;
  return member;
}

Membership from_mpirun() {
  Membership member = read_ranks(Launcher::kMpirun, kOpenMpi);
  // The first is random, and the second is the job's number.
  member.job_name = variable("OMPI_MCA_orte_precondition_transports") + variable("PMIX_NAMESPACE");
  return member;
}

// The process at the other end of the socket that a PMI launcher leaves open, or 0.
pid_t pmi_server() {
  ucred server{};
  socklen_t length = sizeof server;
  const int socket = number_in(variable("PMI_FD"), 0, INT32_MAX).value_or(-1);
  return getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &server, &length) == 0 ? server.pid : 0;
}

std::optional<Membership> from_mpiexec(const Names& names) {
  if (!is_one_of_several(names.rank, names.size)) return std::nullopt;
  Membership member = read_ranks(Launcher::kMpiexec, names);
  // Hydra gives a job no number, but on one machine a single process serves all its ranks.
  member.job_name =
      fmt::format("{} {}{} {}", allocation_name(), variable("MPIRUN_ID"), variable("PALS_APID"),
                  member.is_on_one_machine() ? pmi_server() : 0);
  return member;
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

std::optional<Membership> from_jsrun() {
  if (!is_one_of_several(kJsrun.rank, kJsrun.size)) return std::nullopt;
  Membership member = read_ranks(Launcher::kLsf, kJsrun);
  // A first host with one slot is the launch node, which runs the job script and no task.
  const std::vector<LsfHost> hosts = lsf_hosts();
  if (!hosts.empty()) member.address = hosts[hosts.size() > 1 && hosts[0].slots == 1 ? 1 : 0].name;
  member.job_name = allocation_name() + '.' + variable("PMIX_NAMESPACE");
  return member;
}

// One task for each slot, numbered from 1 in the order of the hosts.
Membership from_blaunch() {
  Membership member{.launcher = Launcher::kLsf, .job_name = allocation_name()};
  member.size = number_variable("LSB_DJOB_NUMPROC", 1, kMaxRanks);
  member.rank = number_variable("LSF_PM_TASKID", 1, member.size) - 1;
  member.local_rank = member.rank;
  const std::vector<LsfHost> hosts = lsf_hosts();
  for (const LsfHost& host : hosts) {
    if (member.local_rank < host.slots) {
      member.local_size = std::min(host.slots, member.size);
      member.address = hosts[0].name;
      return member;
    }
    member.local_rank -= host.slots;
  }
  refuse_variable("LSB_MCPU_HOSTS", "has no slot for task {}", member.rank + 1);
}

// Some launchers number their processes, but do not say how many there are.
void refuse_unplaced_process() {
  const auto refuse = [](const char* name) {
    refuse_fmt(
        "{} is {}, so a launcher started this process, but it does not say how many others. For "
        "one job, set RANK, WORLD_SIZE, MASTER_ADDR and MASTER_PORT in each.{}",
        name, variable(name), kToRunApart);
  };
  for (const char* name : {"PMIX_RANK", "PMI_RANK", "PMI_ID", "PALS_RANKID", "ALPS_APP_PE"}) {
    if (has_variable(name)) refuse(name);
  }
  // These are 0 in a job script too.
  for (const char* name : {"PBS_VNODENUM", "PBS_NODENUM", "FLUX_TASK_RANK"}) {
    if (has_variable(name) && variable(name) != "0") refuse(name);
  }
}

// Under a launcher that starts one process for each task or slot.
std::optional<Membership> from_task_variables() {
  if (has_variable(kJsrun.rank)) return from_jsrun();  // jsrun sets mpirun's variables as well.
  if (has_variable(kOpenMpi.rank)) return from_mpirun();
  if (has_variable(kMpirunRsh.rank)) return from_mpiexec(kMpirunRsh);
  if (has_variable(kHydra.local_rank)) {  // Its own helpers may be the tasks of an srun.
    if (!has_variable(kHydra.size)) refuse_unplaced_process();
    return from_mpiexec(kHydra);
  }
  // srun may serve PMI or PMIx, but its own variables say more.
  if (has_variable("SLURM_STEP_NUM_TASKS")) return place_in_slurm_step();
  if (has_variable(kOtherPmi.rank) && has_variable(kOtherPmi.size)) return from_mpiexec(kOtherPmi);
  if (is_one_of_several("LSF_PM_TASKID", "LSB_DJOB_NUMPROC")) return from_blaunch();
  refuse_unplaced_process();
  return std::nullopt;
}

// Containers and notebooks set RANK=0 and WORLD_SIZE=1, and every task that they start inherits it.
void refuse_if_one_of_several() {
  if (const std::optional<Membership> task = from_task_variables(); task && task->size > 1) {
    refuse_fmt(
        "WORLD_SIZE is 1, but {} has started {} processes. For one job, unset RANK and "
        "WORLD_SIZE.{}",
        task->launcher, task->size, kToRunApart);
  }
}

// Kubeflow leaves it to a launcher in each pod to start the ranks.
void refuse_if_meant_for_a_launcher() {
  const std::string nodes = variable("PET_NNODES");
  if (nodes.empty() || nodes == "1" || nodes == "1:1") return;
  refuse_fmt(
      "PET_NNODES is {}, so this machine is one of several. For one job, put `coppice launch` "
      "before the program.{}",
      nodes, kToRunApart);
}

std::string restarter() {
  // A requeued job keeps its number, and none of its processes.
  if (has_variable("SLURM_JOB_ID")) return "slurm " + variable("SLURM_JOB_ID");
  if (!has_variable("TORCHELASTIC_RESTART_COUNT")) return "";
  const std::string run = variable("TORCHELASTIC_RUN_ID");
  // Among several nodes, rank 0 may come back under another launcher.
  const bool has_other_nodes = is_one_of_several("GROUP_RANK", "GROUP_WORLD_SIZE");
  if (!has_other_nodes && !read_max_nodes()) return fmt::format("{} {}", run, getppid());
  return run != "none" ? run : variable("MASTER_ADDR");
}

}  // namespace

std::optional<Membership> read_placement() {
  if (has_variable(kTorch.rank) && has_variable(kTorch.size)) {
    const Membership member = from_torch_variables();
    if (member.launcher == Launcher::kVariables && member.size == 1) refuse_if_one_of_several();
    return member;
  }
  std::optional<Membership> member = from_task_variables();
  if (!member) refuse_if_meant_for_a_launcher();
  return member;
}

// A secret of the user's own may join machines from several allocations.
std::string default_job_name() {
  return has_variable("COPPICE_JOB_TOKEN") ? "" : allocation_name();
}

void read_network_variables(Membership& member) {
  if (has_variable("COPPICE_INTERFACE")) member.interface = variable("COPPICE_INTERFACE");
  if (has_variable("COPPICE_LINK_TIMEOUT")) {
    member.link_timeout = std::chrono::seconds(number_variable("COPPICE_LINK_TIMEOUT", 5, 86400));
  }
}

int read_restart_count() {
  int count = 0;
  for (const char* name : {"TORCHELASTIC_RESTART_COUNT", "SLURM_RESTART_COUNT"}) {
    if (has_variable(name)) count += number_variable(name, 0, INT32_MAX / 2);
  }
  return count;
}

std::optional<int> read_max_nodes() {
  return number_in(variable("COPPICE_MAX_NODES"), 1, kMaxRanks);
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
