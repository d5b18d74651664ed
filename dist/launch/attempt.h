#pragma once

#include <deque>
#include <vector>

#include "dist/launch/nodes.h"
#include "dist/launch/rank_process.h"
#include "dist/launch/signal_queue.h"

namespace coppice::dist {

// One run of this node's ranks, from their start until all have ended on every node.
class Attempt {
 public:
  Attempt(std::vector<RankStart> starts, Nodes& nodes, SignalQueue& signals, Outlets& outlets);

  // Returns the verdict on the whole job.
  Verdict run();

  std::chrono::system_clock::time_point began() const { return began_; }
  // Of the ranks that ended before the launcher made them, in that order.
  const std::vector<RankEnding>& endings() const { return endings_; }
  // The first signal that asked the launcher to stop, or 0.
  int stop_signal() const { return stop_signal_; }

 private:
  Verdict own_verdict() const { return Verdict::of(endings_, stop_signal_); }
  bool is_running() const;
  bool has_work_left() const;
  bool is_out_of_patience() const;
  void end_ranks();

  // Sleeps until something happens or a moment has passed, and deals with it.
  void watch();
  void take(const SignalQueue::Signal& signal);
  void ask_to_stop(int signal);
  void send_to_all(int signal) const;

  Nodes& nodes_;
  SignalQueue& signals_;
  Outlets& outlets_;
  std::chrono::system_clock::time_point began_ = std::chrono::system_clock::now();
  std::deque<RankProcess> processes_;
  std::vector<RankEnding> endings_;
  bool is_ending_ranks_ = false;
  int stop_signal_ = 0;
  bool must_stop_at_once_ = false;
  std::optional<Clock::time_point> interrupted_at_;
  std::optional<Clock::time_point> failed_at_;
  std::optional<Clock::time_point> first_stopped_at_;  // When a rank first ended as asked.
};

}  // namespace coppice::dist
