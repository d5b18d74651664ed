#pragma once

#include <atomic>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>

#include "base/open_folder.h"
#include "dist/postmortem/rank_state.h"

namespace coppice::dist {

// Owns a process's RankState, and keeps it up to date. A note is a few stores to memory, which the
// system writes to the file in its own time. Thread-safe.
class FlightRecorder {
 public:
  FlightRecorder();
  FlightRecorder(const FlightRecorder&) = delete;
  FlightRecorder& operator=(const FlightRecorder&) = delete;
  ~FlightRecorder();

  // Moves the state, which starts in memory only, to its file in `folder`. An earlier file of its
  // own becomes a link to that. If the disk is full, it warns and stays where it is.
  void keep_in(const std::string& folder);
  // "" until then, and once it has been deleted. It is changed only on the main thread.
  std::string folder() const;

  // Calls `change` with the state, and returns what it does.
  template <class Change>
  auto edit(Change change) {
    const std::lock_guard lock(mutex_);
    return change(*state_);
  }
  // For signal handlers, which can take no lock. The address never changes.
  RankState& unguarded_state() const { return *state_; }

  // These count as progress.
  void note_place(const Place& place);
  void note_phase(Phase phase);
  void note_collective(std::string_view description);
  void note_progress();

  // To be repeated several times a second, for as long as the wait lasts.
  void note_wait(int peer);
  void note_wait_over();
  // This rank fails its group, maybe because `peer` has left or is overdue.
  void note_giving_up(int64_t peer);
  // Another rank has sent word that it is getting on.
  void note_peer_progress() { ++peer_progress_count_; }

  // Prints it, and keeps it for the report.
  void warn(const std::string& text);
  // The first failure is the one that counts. Returns whether this is it.
  bool note_outcome(Outcome outcome, std::string_view message);

  int64_t progress_count() const { return progress_count_; }
  int64_t peer_progress_count() const { return peer_progress_count_; }
  int64_t wait_count() const { return wait_count_; }
  bool has_given_up() const { return has_given_up_; }

  // A process group registers how to tell its other ranks that this one is getting on.
  void add_messenger(const void* owner, std::function<void()> send);
  void remove_messenger(const void* owner);
  void tell_peers_of_progress();

 private:
  void mark_progress(RankState& state);

  mutable std::mutex mutex_;
  RankState* state_;
  OpenFolder folder_;
  std::atomic<int64_t> progress_count_ = 0;
  std::atomic<int64_t> peer_progress_count_ = 0;
  std::atomic<int64_t> wait_count_ = 0;
  std::atomic<bool> has_given_up_ = false;

  std::mutex messengers_mutex_;
  std::map<const void*, std::function<void()>> messengers_;
};

}  // namespace coppice::dist
