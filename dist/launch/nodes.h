#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "dist/launch/run_result.h"
#include "dist/rendezvous/rendezvous.h"
#include "dist/rendezvous/socket.h"

namespace coppice::dist {

// The launchers of one attempt at a job, one on each node. They tell each other how many ranks they
// run, when to stop and how their ranks ended, and so reach the same result.
class Nodes {
 public:
  struct Offer {
    int ranks = 0;
    int restart_count = 0;
    int max_restarts = 0;
  };

  // Returns once all have met, which takes no time if `node.size` is 1. `check` is called
  // meanwhile, and may throw.
  Nodes(const Membership& node, const Offer& offer, std::chrono::milliseconds timeout,
        const std::function<void()>& check);

  int index() const { return index_; }
  int count() const { return static_cast<int>(nodes_.size()); }
  const std::string& secret() const { return secret_; }
  int first_rank() const { return ranks_before(index_); }
  int world_size() const { return ranks_before(count()); }
  // The highest of any node, since one may have been replaced.
  int restart_count() const;
  // The lowest.
  int max_restarts() const;

  void watch(std::vector<pollfd>& watched) const;
  // Reads what the other nodes have sent, and does not wait.
  void pump();

  void announce_stop(int signal);
  // Each result replaces this node's earlier one.
  void announce(const RunResult& result, bool is_final);

  // What another node was asked to stop by, or 0.
  int stop_signal() const { return stop_signal_; }
  // From all that has been announced so far.
  RunResult result() const;
  bool is_result_final() const;

 private:
  struct Node {
    Descriptor socket;
    std::string unparsed;
    std::optional<Offer> offer;
    RunResult result;
    bool is_final = false;
  };

  int ranks_before(int end) const;
  void post(const std::string& line);
  void handle_line(int from, const std::string& line);
  void lose(int from, const std::string& why);

  std::vector<Node> nodes_;
  std::string secret_;
  int index_ = 0;
  int stop_signal_ = 0;
};

}  // namespace coppice::dist
