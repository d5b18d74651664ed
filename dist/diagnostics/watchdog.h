#pragma once

#include <chrono>
#include <condition_variable>
#include <functional>
#include <mutex>

#include "base/thread.h"
#include "dist/diagnostics/flight_recorder.h"
#include "dist/diagnostics/postmortem.h"

namespace coppice::dist {

// A thread that watches a rank from the side, whatever its main thread is blocked in. It records
// memory, sends heartbeats while this rank makes progress, warns of long waits, and ends a rank
// that is stuck or over its memory limit.
//
// A rank makes progress while its recorder takes notes or its tensors come and go. Time during
// which the whole process is suspended does not count.
class Watchdog {
 public:
  // `end_rank` is called once the outcome is on record, and does not return.
  Watchdog(FlightRecorder& recorder, const WatchdogOptions& options,
           std::function<void()> end_rank);
  Watchdog(const Watchdog&) = delete;
  Watchdog& operator=(const Watchdog&) = delete;
  ~Watchdog();

  // The tensors to watch from now on.
  void follow(const Ledger& ledger);

  // For the main thread, which can end the rank in good order. Throws if the rank has passed its
  // memory limit, or would with `more` bytes.
  void check_memory(int64_t more = 0);

 private:
  using Milliseconds = std::chrono::milliseconds;

  void watch();
  void watch_memory(Milliseconds elapsed, const Balance& balance);
  void watch_progress(Milliseconds elapsed, const Balance& balance);
  void watch_waiting(Milliseconds elapsed);
  void note_over_limit(int64_t bytes);

  FlightRecorder& recorder_;
  WatchdogOptions options_;
  std::function<void()> end_rank_;
  std::atomic<bool> is_over_limit_ = false;

  // The thread's own.
  Balance last_balance_;
  int64_t progress_seen_ = 0;
  int64_t progress_at_heartbeat_ = 0;
  int64_t peer_progress_seen_ = 0;
  int64_t waits_seen_ = 0;
  int64_t last_cgroup_kills_ = 0;
  bool has_taken_stacks_ = false;
  Milliseconds since_progress_{};
  Milliseconds since_any_progress_{};  // Of this rank or of a peer.
  Milliseconds since_heartbeat_{};
  Milliseconds since_waiting_{};
  Milliseconds since_cgroup_read_{};
  Milliseconds over_limit_for_{};
  Milliseconds next_warning_{};

  std::mutex mutex_;
  std::condition_variable changed_;
  bool is_stopping_ = false;
  Ledger ledger_;
  Thread thread_;  // Last, so that it starts after and is joined before the rest.
};

}  // namespace coppice::dist
