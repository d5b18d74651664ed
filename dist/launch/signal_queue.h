#pragma once

#include <poll.h>

#include <array>
#include <csignal>
#include <vector>

#include "base/descriptor.h"

namespace coppice::dist {

// Those that ask a job to stop. Schedulers send the last two as a warning.
inline constexpr std::array kStopSignals = {SIGINT, SIGTERM, SIGUSR1, SIGUSR2};

bool is_stop_signal(int signal);

// While it lives, the stop signals and SIGTSTP queue up here, whichever thread gets them, and a
// lost terminal or pipe is ignored. A process has one at a time.
class SignalQueue {
 public:
  struct Signal {
    int number = 0;
    bool is_from_keyboard = false;
  };

  SignalQueue();
  SignalQueue(const SignalQueue&) = delete;
  SignalQueue& operator=(const SignalQueue&) = delete;
  ~SignalQueue();

  // Ready once a signal has come or a child has ended.
  pollfd watched() const { return {reader_.get(), POLLIN}; }
  // Does not wait.
  std::vector<Signal> take();

  // Between fork and exec: leaves only SIGHUP ignored.
  static void undo_in_child();

 private:
  static constexpr std::array kCaught = {SIGINT, SIGTERM, SIGUSR1, SIGUSR2, SIGTSTP, SIGCHLD};
  static constexpr std::array kIgnored = {SIGHUP, SIGPIPE, SIGTTOU, SIGXFSZ};

  Descriptor reader_;
  Descriptor writer_;
  std::vector<std::pair<int, struct sigaction>> previous_;
};

}  // namespace coppice::dist
