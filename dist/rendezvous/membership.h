#pragma once

#include <chrono>
#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace coppice {
class Descriptor;
}  // namespace coppice

namespace coppice::dist {

// Rank 0 keeps a connection to every other rank, and shared memory has a pipe for every pair.
inline constexpr int kMaxRanks = 1024;

// What started a rank.
enum class Launcher { kNone, kCoppice, kTorchrun, kVariables, kMpirun, kSlurm, kLsf, kMpiexec };

// "mpirun"
std::string to_string(Launcher launcher);

// One rank's place in a job: all that it needs to find the others. The default is a job of one.
struct Membership {
  // What a launcher gave this process: supervise(), torchrun, mpirun, mpiexec, srun, jsrun,
  // blaunch, or whatever set RANK and WORLD_SIZE. Nothing for a lone process, inside a scheduler's
  // allocation too. It only reads variables, and throws an InputError that names a bad one.
  static std::optional<Membership> from_environment();
  // Every place in a new job on this machine, to hand to threads. The job meets on a loopback port
  // that is open from now on, so that no other job can take it.
  static std::vector<Membership> new_job(int size);

  bool is_on_one_machine() const { return local_size == size; }

  int rank = 0;
  int size = 1;        // The world size: how many ranks the job has.
  int local_rank = 0;  // Among the ranks on this machine.
  int local_size = 1;
  Launcher launcher = Launcher::kNone;
  int restart_count = 0;

  // Where rank 0 listens: a host name or an IPv4 address. Empty if only MPI can tell.
  std::string address;
  int port = 0;
  std::string job_name;  // Tells this job from the user's others. It is no secret.
  // Both ends of a connection prove that they know it. If it is empty, rank 0 draws one and hands
  // it over in a private file: in `shared_folders`, the working folder or the home folder.
  std::string secret;
  std::vector<std::string> shared_folders;
  std::string interface;                       // For traffic between machines. Empty: choose one.
  std::chrono::seconds link_timeout{30};       // A machine that is silent so long is cut off.
  std::shared_ptr<const Descriptor> listener;  // Rank 0's, if it is open already.
};

}  // namespace coppice::dist
