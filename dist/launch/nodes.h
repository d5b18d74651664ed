#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "dist/launch/lobby.h"
#include "dist/launch/run_result.h"
#include "dist/rendezvous/rendezvous.h"
#include "dist/rendezvous/socket.h"

namespace coppice::dist {

// The launchers of one attempt at a job, one on each node. They tell each other how many ranks they
// run, when to stop and how their ranks ended, and so reach the same result. In an elastic job, the
// first node passes on what the others say.
class Nodes {
 public:
  struct Offer {
    int ranks = 0;
    int restart_count = 0;
    int max_restarts = 0;
    int failures = 0;  // The restarts that count towards the limit: not those for other nodes.
  };

  // Returns once all have met, which takes no time if `node.size` is 1. `check` is called
  // meanwhile, and may throw.
  Nodes(const Membership& node, const Offer& offer, std::chrono::milliseconds timeout,
        const std::function<void()>& check);
  // The same for an elastic job: see Lobby::meet(). It also returns if a node is lost meanwhile.
  Nodes(Lobby& lobby, int expected, const Offer& offer, const std::function<void()>& check);

  // Until then, ranks and restarts cannot be counted.
  bool have_all_offered() const;
  bool is_elastic() const { return lobby_ != nullptr; }
  int index() const { return index_; }
  int count() const { return static_cast<int>(nodes_.size()); }
  const std::string& secret() const { return secret_; }
  int first_rank() const { return ranks_before(index_); }
  int world_size() const { return ranks_before(count()); }
  // The highest of any node, since one may have been replaced.
  int restart_count() const;
  int failures() const;
  // The lowest.
  int max_restarts() const;

  void watch(std::vector<pollfd>& watched) const;
  // Reads what the other nodes have sent, and does not wait.
  void pump();

  // In an elastic job, only the first node's stop is the job's. Another node just leaves.
  void announce_stop(int signal);
  // Each result replaces this node's earlier one.
  void announce(const RunResult& result, bool is_final);

  // What the ranks are to be stopped by, or 0.
  int stop_signal() const { return stop_signal_; }
  // From all that has been announced so far.
  RunResult result() const;
  bool is_result_final() const;
  // Why an elastic job must regroup, and go on with other nodes. Empty unless it must.
  std::string change() const;
  // How many nodes should come to the next meeting.
  int expected_next() const;

 private:
  struct Node {
    Descriptor socket;
    std::string unparsed;
    std::optional<Offer> offer;
    RunResult result;
    bool is_final = false;
    bool has_left = false;
    Clock::time_point heard_at = Clock::now();
  };

  void exchange(const Offer& offer, const std::function<void()>& check);
  int ranks_before(int end) const;
  void read_from(int from);
  void tend_elastic_job();
  void send(const std::string& line, int except);
  void post(int about, const std::string& message);
  void handle_line(const std::string& line);
  void lose(int from, const std::string& why);

  std::vector<Node> nodes_;
  std::string secret_;
  int index_ = 0;
  int stop_signal_ = 0;
  bool is_stopping_ = false;  // For good.

  // Only for an elastic job.
  Lobby* lobby_ = nullptr;
  std::string change_;  // A node has come, or is leaving in order.
  Clock::time_point next_beat_;
  std::optional<Clock::time_point> faltered_at_;  // When a link was last silent for a while.
};

}  // namespace coppice::dist
