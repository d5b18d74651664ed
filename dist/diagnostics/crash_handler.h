#pragma once

#include <csignal>
#include <cstddef>
#include <exception>
#include <functional>
#include <utility>
#include <vector>

#include "dist/diagnostics/rank_state.h"

namespace coppice::dist {

// Sanitizers catch crashes themselves, and need the threads' start for that.
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
inline constexpr bool kSanitizerHandlesCrashes = true;
#else
inline constexpr bool kSanitizerHandlesCrashes = false;
#endif

// A second stack for the calling thread, on which a signal handler can run when the first has
// overflowed. Every thread but the main one is given one as it starts, whoever starts it.
class SignalStack {
 public:
  SignalStack();
  SignalStack(const SignalStack&) = delete;
  SignalStack& operator=(const SignalStack&) = delete;
  ~SignalStack();

 private:
  static constexpr size_t kBytes = size_t{1} << 20;  // Addresses only, until a handler runs.

  void* memory_ = nullptr;
};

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
