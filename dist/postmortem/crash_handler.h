#pragma once

#include <csignal>
#include <exception>
#include <functional>
#include <utility>
#include <vector>

#include "dist/postmortem/rank_state.h"
#include "dist/postmortem/signal_stack.h"

namespace coppice::dist {

// While it lives, a fatal signal or an uncaught exception in any thread is written to `state` with
// that thread's stack, and requests for stacks are answered. The process then ends by the same
// signal, so a core dump is still made. There is one at a time, made on the main thread.
class CrashHandler {
 public:
  // `report` is called once the crash is on record. The heap may be ruined by then, so if it hangs
  // or crashes too, one plain line is printed instead.
  CrashHandler(RankState& state, std::function<void()> report);
  CrashHandler(const CrashHandler&) = delete;
  CrashHandler& operator=(const CrashHandler&) = delete;
  ~CrashHandler();

 private:
  void handle(int signal, void (*handler)(int, siginfo_t*, void*), int flags);

  std::function<void()> report_;
  SignalStack stack_;
  std::vector<std::pair<int, struct sigaction>> previous_actions_;
  std::terminate_handler previous_terminate_ = nullptr;
};

}  // namespace coppice::dist
