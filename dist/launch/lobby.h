#pragma once

#include <deque>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "dist/launch/output.h"
#include "dist/launch/supervisor.h"
#include "dist/rendezvous/handshake.h"
#include "dist/rendezvous/rendezvous.h"

namespace coppice::dist {

// Where the launchers of an elastic job meet, before each attempt. The first node, which is the one
// at the job's address, listens there for as long as the job lasts, and the others call it. It
// alone decides who takes part, and it always runs rank 0, so a cut network cannot make two jobs.
class Lobby {
 public:
  struct Meeting {
    int index = 0;  // This node's.
    Mesh mesh;      // The first node is connected to all, and the others only to it.
    std::string secret;
  };
  // Thrown by meet() in a node that was still waiting.
  struct JobHasEnded {
    int exit_status;
  };

  // Both references must outlive this.
  Lobby(Membership node, const LaunchOptions& options, StandardStreams& streams);
  Lobby(const Lobby&) = delete;
  Lobby& operator=(const Lobby&) = delete;

  // Returns as soon as `expected` nodes are there, or a moment after enough are. Throws if there
  // are too few, or no first node, for the timeout. `check` is called meanwhile, and may throw.
  Meeting meet(int expected, const std::function<void()>& check);
  // Where the ranks of the last meeting's nodes are to meet.
  int port() const { return port_; }
  int max_nodes() const { return options_.max_nodes; }
  std::chrono::seconds link_timeout() const { return node_.link_timeout; }

  // The rest does something only on the first node.
  void watch(std::vector<pollfd>& watched) const;
  // Lets callers in, forgets those that have gone, and does not wait.
  void pump();
  int waiting() const { return static_cast<int>(waiting_.size()); }
  // Tells those that wait how the job has ended.
  void dismiss(int exit_status);

 private:
  bool open_at(const Endpoint& address);
  Meeting gather(int expected, const std::function<void()>& check);

  Membership node_;
  const LaunchOptions& options_;
  StandardStreams& streams_;
  bool may_be_first_;
  Ledger ledger_;  // A launcher has no runtime.
  Descriptor listener_;
  std::optional<Acceptor> acceptor_;
  std::deque<Descriptor> waiting_;
  Descriptor ranks_port_;
  int port_ = 0;
};

}  // namespace coppice::dist
