#include "dist/launch/signal_queue.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <tuple>

#include "base/error.h"
#include "base/text.h"

namespace coppice::dist {
namespace {

// NOLINTNEXTLINE(*-non-const-global-variables): a signal handler's state.
std::atomic<int> queue_writer = -1;

void enqueue(int number, siginfo_t* info, void*) {
  const int saved = errno;
  const std::array<int, 2> entry = {number, info->si_code};
  std::ignore = write(queue_writer, entry.data(), sizeof entry);
  errno = saved;
}

}  // namespace

bool is_stop_signal(int signal) { return std::ranges::count(kStopSignals, signal) > 0; }

SignalQueue::SignalQueue() {
  int ends[2];
  if (pipe2(ends, O_CLOEXEC | O_NONBLOCK) != 0) {
    fail_fmt("cannot watch signals: {}", system_message(errno));
  }
  reader_ = Descriptor(ends[0]);
  writer_ = Descriptor(ends[1]);
  queue_writer = ends[1];
  const auto install = [this](int signal, const struct sigaction& action) {
    sigaction(signal, &action, &previous_.emplace_back(signal, action).second);
  };
  struct sigaction action{};
  action.sa_handler = SIG_IGN;
  for (const int signal : kIgnored) install(signal, action);
  action.sa_sigaction = enqueue;
  action.sa_flags = SA_SIGINFO | SA_RESTART;
  for (const int signal : kCaught) install(signal, action);
}

SignalQueue::~SignalQueue() {
  for (const auto& [signal, action] : previous_) sigaction(signal, &action, nullptr);
  queue_writer = -1;
}

std::vector<SignalQueue::Signal> SignalQueue::take() {
  std::vector<Signal> signals;
  for (std::array<int, 2> entry{}; read(reader_.get(), entry.data(), sizeof entry) > 0;) {
    if (entry[0] != SIGCHLD) signals.push_back({entry[0], entry[1] == SI_KERNEL});
  }
  return signals;
}

void SignalQueue::undo_in_child() {
  for (const int signal : kCaught) std::signal(signal, SIG_DFL);
  for (const int signal : kIgnored) std::signal(signal, signal == SIGHUP ? SIG_IGN : SIG_DFL);
}

}  // namespace coppice::dist
