#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <string>

#include "dist/postmortem/flight_recorder.h"
#include "tensor/runtime.h"

// How a rank's code tells the post-mortem where it is. Each call does nothing unless a Postmortem
// watches the runtime, and belongs to the runtime's thread.
namespace coppice::dist {

// A runtime's ties to the Postmortem that watches it, kept in Runtime::state().
struct Watched {
  FlightRecorder* recorder = nullptr;
  std::function<void()> check_memory;
  // How long the runtime's thread has been held up by other ranks, in all.
  std::chrono::steady_clock::duration time_waited{};
  std::chrono::steady_clock::time_point wait_began;
};

inline constexpr const char* kBackwardPhase = "backward";  // Its name in a trace.

// Null if nothing watches.
FlightRecorder* recorder_of(Runtime& runtime);

// These also start a phase in a trace, watched or not. They throw if the rank has passed its memory
// limit.
void note_place(Runtime& runtime, const Place& place);
void note_phase(Runtime& runtime, Phase phase);

// From now on the state is kept in this folder of logs.
void keep_state_in(Runtime& runtime, const std::string& folder);

// Adds its own lifetime to `time_waited`.
class TimedWait {
 public:
  explicit TimedWait(Runtime& runtime) : watched_(runtime.state<Watched>()) {}
  TimedWait(const TimedWait&) = delete;
  TimedWait& operator=(const TimedWait&) = delete;
  ~TimedWait() { watched_.time_waited += std::chrono::steady_clock::now() - began_; }

 private:
  Watched& watched_;
  std::chrono::steady_clock::time_point began_ = std::chrono::steady_clock::now();
};

// Makes the compute stream wait for a collective's event, and adds the time to `time_waited`, in
// every replay too. Only a host device's stream holds up the thread.
void wait_for_collective(Runtime& runtime, const std::shared_ptr<Event>& done);

}  // namespace coppice::dist
