#pragma once

#include <chrono>
#include <cstdint>
#include <exception>
#include <memory>
#include <string>

#include "tensor/runtime.h"

namespace coppice::dist {

class CrashHandler;
class FlightRecorder;
class Watchdog;
struct RankState;

struct WatchdogOptions {
  std::chrono::milliseconds timeout = std::chrono::minutes(30);
  int64_t memory_limit = 0;  // Bytes of resident memory that no file backs, or 0 for none.
};

// Reports why this process failed, crashed, hung or was killed. Make one first in main():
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
  Postmortem(const Postmortem&) = delete;
  Postmortem& operator=(const Postmortem&) = delete;
  ~Postmortem();

  // Under our launcher, the state goes to its folder of logs at once.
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
  std::unique_ptr<FlightRecorder> recorder_;
  std::unique_ptr<CrashHandler> crash_handler_;
  std::unique_ptr<Watchdog> watchdog_;  // Null until it is started.
};

}  // namespace coppice::dist
