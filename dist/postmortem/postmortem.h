#pragma once

#include <exception>
#include <optional>
#include <string>

#include "dist/postmortem/crash_handler.h"
#include "dist/postmortem/flight_recorder.h"
#include "dist/postmortem/watchdog.h"
#include "tensor/runtime.h"

namespace coppice::dist {

// Sees to it that this process does not die without saying why. Make one first in main():
//
//   Postmortem postmortem;
//   try {
//     postmortem.become_rank(rank, size);
//     postmortem.start_watchdog({});
//     Runtime runtime(cpu_device());
//     postmortem.watch(runtime);
//     ...
//     return postmortem.finish(0);
//   } catch (const std::exception& error) {
//     return postmortem.report(error);
//   }
//
// A job's failure is reported once. Our launcher does that after all ranks have ended. Under any
// other, the first rank to notice does, from the states in the folder that they share. Ranks that
// share no folder each speak for themselves.
class Postmortem {
 public:
  // `program` starts a plain error's line.
  explicit Postmortem(std::string program = "coppice");

  // Under our launcher, the state goes to its folder of logs at once. See also keep_state_in().
  void become_rank(int rank, int size);
  // It starts a thread, so it is not for a process that will supervise others.
  void start_watchdog(const WatchdogOptions& options);
  // After start_watchdog(), and before a process group is made. The runtime must close first.
  void watch(Runtime& runtime);

  // Call it before the process group closes, so that the cause is on record when the other ranks
  // notice. Only the first failure counts.
  void record(const std::exception& error);
  // These return what main() should.
  int report(const std::exception& error);
  int finish(int status);

 private:
  void publish(const RankState& own) const;
  void end_by_force();

  std::string program_;
  FlightRecorder recorder_;
  CrashHandler crash_handler_;
  std::optional<Watchdog> watchdog_;
};

}  // namespace coppice::dist
