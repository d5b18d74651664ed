#pragma once

#include <deque>
#include <vector>

#include "dist/launch/nodes.h"
#include "dist/launch/rank_process.h"
#include "dist/launch/signal_queue.h"

namespace coppice::dist {

// This node's ranks in one attempt at the job, from their start until all have ended on every node.
class WorkerGroup {
 public:
  WorkerGroup(std::vector<RankSpec> specs, Nodes& nodes, SignalQueue& signals,
              StandardStreams& streams);

  // Returns the whole job's result.
  RunResult run();

  std::chrono::system_clock::time_point began() const { return began_; }
  // Of the ranks that ended before the launcher made them, in that order.
  const std::vector<RankExit>& exits() const { return exits_; }
  // The first signal that the ranks were asked to stop by, or 0.
  int stop_signal() const { return stop_signal_; }

 private:
  RunResult own_result() const { return RunResult::of(exits_, stop_signal_); }
  bool is_running() const;
  bool has_work_left() const;
  bool must_end_ranks() const;
  void end_ranks();

  // Sleeps until something happens or a moment has passed, and deals with it.
  void watch();
  void take(const SignalQueue::Signal& signal);
  void ask_to_stop(int signal);
  void send_to_all(int signal) const;

  Nodes& nodes_;
  SignalQueue& signals_;
  StandardStreams& streams_;
  std::chrono::system_clock::time_point began_ = std::chrono::system_clock::now();
  std::deque<RankProcess> processes_;
  std::vector<RankExit> exits_;
  bool is_ending_ranks_ = false;
  int stop_signal_ = 0;
  bool must_stop_at_once_ = false;
  bool has_told_of_change_ = false;
  std::optional<Clock::time_point> interrupted_at_;
  std::optional<Clock::time_point> failed_at_;
  std::optional<Clock::time_point> first_stopped_at_;  // When a rank first ended as asked.
};

}  // namespace coppice::dist
