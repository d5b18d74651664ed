#include "apps/train/stop_signals.h"

#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <csignal>
#include <ctime>

namespace coppice::app {
namespace {

// `timeout` and its like signal a process and then its group, which is still one request.
constexpr int64_t kEchoMilliseconds = 100;

// NOLINTBEGIN(cppcoreguidelines-avoid-non-const-global-variables): a signal handler's state.
std::atomic<int> first_signal = 0;
// When the first SIGINT came. One Ctrl-C arrives twice, from the terminal and from the launcher
// that passes it on, so the two senders are counted apart.
std::atomic<int64_t> interrupted_by_parent = 0;
std::atomic<int64_t> interrupted_by_others = 0;
// NOLINTEND(cppcoreguidelines-avoid-non-const-global-variables)

bool is_second_interrupt(const siginfo_t& info) {
  timespec time{};
  clock_gettime(CLOCK_MONOTONIC, &time);
  const int64_t now = time.tv_sec * 1000 + time.tv_nsec / 1'000'000;
  std::atomic<int64_t>& first =
      info.si_pid == getppid() ? interrupted_by_parent : interrupted_by_others;
  int64_t then = 0;
  return !first.compare_exchange_strong(then, now) && now - then > kEchoMilliseconds;
}

void on_signal(int signal, siginfo_t* info, void*) {
  const int saved_errno = errno;
  int none = 0;
  first_signal.compare_exchange_strong(none, signal);
  if (signal == SIGINT && is_second_interrupt(*info)) {
    std::signal(SIGINT, SIG_DFL);
    std::raise(SIGINT);
  }
  errno = saved_errno;
}

}  // namespace

void catch_stop_signals() {
  struct sigaction action{};
  action.sa_sigaction = on_signal;
  action.sa_flags = SA_SIGINFO | SA_RESTART;
  for (const int signal : {SIGINT, SIGTERM, SIGUSR1, SIGUSR2}) sigaction(signal, &action, nullptr);
}

int stop_signal() { return first_signal; }

Pause agree_on_pause(dist::ProcessGroup& group, bool is_checkpoint_due) {
  const std::string own = {static_cast<char>(stop_signal()), static_cast<char>(is_checkpoint_due)};
  Pause pause;
  for (const std::string& wish : group.all_gather_text("whether to stop", own)) {
    if (pause.signal == 0) pause.signal = static_cast<unsigned char>(wish.at(0));
    if (wish.at(1) != 0) pause.is_checkpoint_due = true;
  }
  return pause;
}

void stop_if_asked(dist::ProcessGroup& group, bool is_in_mid_pruning) {
  if (const int signal = agree_on_pause(group).signal) throw Stop{signal, is_in_mid_pruning};
}

}  // namespace coppice::app
