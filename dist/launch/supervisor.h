#pragma once

#include <chrono>
#include <functional>
#include <optional>
#include <string>
#include <vector>

namespace coppice::dist {

struct LaunchOptions {
  int ranks = 1;  // On this node.
  // Gets a rank-N.log for each rank, and is passed on as COPPICE_LOG_DIR. Empty for no logs.
  std::string log_folder;
  int max_restarts = 0;
  std::function<void()> on_failure;  // If set, called after each attempt that fails.

  // A job on several machines has a launcher on each.
  int nodes = 1;
  std::optional<int> node;                  // By default, in order of arrival.
  std::string address;                      // Of node 0.
  int port = 0;                             // 0: a free one, or 29500 for several nodes.
  std::string job_name;                     // The same on all nodes.
  std::string interface;                    // For traffic between machines. Empty: choose one.
  std::vector<std::string> shared_folders;  // See Membership::secret.
  std::chrono::seconds join_timeout{900};
  // Above `nodes`, the job is elastic: it runs on any number from that to this.
  int max_nodes = 0;
  std::chrono::seconds last_call{3};  // How long it waits for more than `nodes`, when it begins.

  bool is_elastic() const { return max_nodes > nodes; }
  bool has_several_nodes() const { return nodes > 1 || is_elastic(); }
};

// What torchrun does. Runs `command`, a program and its arguments, as this machine's ranks of a
// job, and returns the job's exit status once all have ended. Each rank gets torchrun's variables,
// which Membership::from_environment() reads, and should end with exit_status_for() any error.
//
//   every rank succeeds      0
//   a rank fails             1, or its own 2 (bad input), or 128 + the signal that killed it
//   asked to stop            128 + that signal
//
// SIGINT, SIGTERM, SIGUSR1 and SIGUSR2 are passed on to the ranks, which may take their time. A
// second SIGINT kills them. After a failure the other ranks are ended within two seconds, or six
// while the only failures are of ranks that lost a peer. The cause is printed, and all ranks start
// again if restarts are left, unless the input was bad or a stop was asked for.
//
// An elastic job also starts all ranks again when a node comes, is lost or is asked to stop, which
// uses up no restart. It cannot go on without node 0.
//
// No rank outlives this process, even if it is killed. The ranks' output passes through it, so a
// closed terminal or a broken or unread pipe neither ends nor delays them.
int supervise(const std::vector<std::string>& command, const LaunchOptions& options);
int supervise(const std::vector<std::string>& command, int ranks);

}  // namespace coppice::dist
