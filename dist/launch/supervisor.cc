#include "dist/launch/supervisor.h"

#include <algorithm>
#include <array>
#include <csignal>
#include <cstdio>
#include <cstring>
#include <deque>

#include "dist/launch/exit_status.h"
#include "dist/launch/rank_process.h"
#include "dist/launch/socket.h"

namespace coppice::dist {
namespace {

using namespace std::chrono_literals;

// Once one rank has failed, how long the others have to print what they know.
constexpr auto kTimeToExplain = 1s;
// A failing rank drops its connections before it has freed its memory and printed why, so its peers
// may well end first. Stopping it then would lose the cause.
constexpr auto kTimeToFindCause = 5s;
constexpr auto kTimeToStop = 800ms;

// While it lives, the signals that matter queue up for wait(), and a lost terminal is ignored.
// Ranks inherit the ignoring.
class Signals {
 public:
  Signals() {
    sigemptyset(&awaited_);
    for (const int signal : {SIGINT, SIGTERM, SIGCHLD}) sigaddset(&awaited_, signal);
    pthread_sigmask(SIG_BLOCK, &awaited_, &previous_mask_);
    for (size_t i = 0; i < kChanged.size(); ++i) {
      struct sigaction action{};
      // With SIGCHLD ignored, which a parent can pass on, exit statuses would be lost.
      action.sa_handler = kChanged[i] == SIGCHLD ? SIG_DFL : SIG_IGN;
      sigaction(kChanged[i], &action, &previous_actions_[i]);
    }
  }
  Signals(const Signals&) = delete;
  Signals& operator=(const Signals&) = delete;
  ~Signals() {
    for (size_t i = 0; i < kChanged.size(); ++i) {
      sigaction(kChanged[i], &previous_actions_[i], nullptr);
    }
    pthread_sigmask(SIG_SETMASK, &previous_mask_, nullptr);
  }

  // Sleeps until a rank ends or a moment has passed. Returns SIGINT or SIGTERM if one came, or 0.
  int wait() const {
    constexpr timespec kMoment{.tv_nsec = 100'000'000};
    const int signal = sigtimedwait(&awaited_, nullptr, &kMoment);
    return signal == SIGINT || signal == SIGTERM ? signal : 0;
  }

 private:
  static constexpr std::array kChanged = {SIGHUP, SIGPIPE, SIGCHLD};

  sigset_t awaited_;
  sigset_t previous_mask_;
  std::array<struct sigaction, kChanged.size()> previous_actions_;
};

struct Failure {
  int rank;
  Ending ending;
};

// Lower for an ending that is more surely a cause, and not the effect of another rank's.
int doubt_about(const Failure& failure) {
  if (failure.ending.status == kExitLostPeer) return 2;
  return failure.ending.status == kExitFailed ? 1 : 0;
}

std::string signal_name(int signal) {
  const char* name = sigabbrev_np(signal);
  return name != nullptr ? concat_text("SIG", name) : concat_text("signal ", signal);
}

std::string explanation_of(const Ending& ending) {
  if (ending.signal == SIGKILL) {
    return "was killed by SIGKILL. The cause is unconfirmed, but is often the system's "
           "out-of-memory killer: look in `dmesg`, and try a smaller batch or fewer ranks.";
  }
  if (ending.signal != 0) {
    return concat_text("was killed by ", signal_name(ending.signal), " (", strsignal(ending.signal),
                       ").");
  }
  if (ending.status == kExitLostPeer) return "lost another rank, which reported no failure.";
  return concat_text("failed with exit status ", ending.status, '.');
}

int job_status_after(const Ending& ending) {
  if (ending.signal != 0) return kExitBySignal + ending.signal;
  const bool says_more = ending.status == kExitBadInput || ending.status > kExitBySignal;
  return says_more ? ending.status : kExitFailed;
}

class Job {
 public:
  Job(const std::vector<std::string>& command, int ranks) {
    for (const Membership& member : Membership::new_job(ranks)) {
      processes_.emplace_back(command, member);
    }
  }

  int run() {
    while (is_running() && stop_signal_ == 0 && failures_.empty()) watch();
    const auto failed_at = Clock::now();
    while (is_running() && stop_signal_ == 0 && Clock::now() - failed_at < patience()) watch();
    // Taken now: the endings that stopping causes explain nothing.
    const std::vector<Failure> failures = failures_;
    stop_ranks();

    if (stop_signal_ != 0) {
      report(concat_text("stopped by ", signal_name(stop_signal_), '.'));
      return kExitBySignal + stop_signal_;
    }
    if (failures.empty()) return 0;
    const Failure& cause = *std::ranges::min_element(failures, {}, doubt_about);
    report(concat_text("rank ", cause.rank, ' ', explanation_of(cause.ending)));
    return job_status_after(cause.ending);
  }

 private:
  bool is_running() const { return std::ranges::any_of(processes_, &RankProcess::is_running); }

  Clock::duration patience() const {
    const auto lost_a_peer = [](const Failure& one) { return one.ending.status == kExitLostPeer; };
    return std::ranges::all_of(failures_, lost_a_peer) ? kTimeToFindCause : kTimeToExplain;
  }

  void watch() {
    const int signal = signals_.wait();
    if (stop_signal_ == 0) stop_signal_ = signal;
    for (size_t rank = 0; rank < processes_.size(); ++rank) {
      const std::optional<Ending> ending = processes_[rank].collect();
      if (ending && (ending->signal != 0 || ending->status != 0)) {
        failures_.push_back({static_cast<int>(rank), *ending});
      }
    }
  }

  void stop_ranks() {
    for (const RankProcess& process : processes_) process.send(SIGTERM);
    const auto deadline = Clock::now() + kTimeToStop;
    while (is_running() && Clock::now() < deadline) watch();
    processes_.clear();
  }

  static void report(const std::string& cause) {
    std::fprintf(stderr, "coppice: %s All ranks have ended.\n", cause.c_str());
  }

  Signals signals_;  // First, so that no rank starts or ends unnoticed.
  std::deque<RankProcess> processes_;
  std::vector<Failure> failures_;  // In the order in which they were seen.
  int stop_signal_ = 0;
};

}  // namespace

int supervise(const std::vector<std::string>& command, int ranks) {
  if (command.empty()) refuse_input("supervise: there is no program to run");
  return Job(command, ranks).run();
}

}  // namespace coppice::dist
