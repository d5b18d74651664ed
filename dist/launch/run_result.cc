#include "dist/launch/run_result.h"

#include <cstring>

#include "base/text.h"
#include "dist/diagnostics/report.h"
#include "dist/launch/signal_queue.h"

namespace coppice::dist {
namespace {

using Kind = RunResult::Kind;

RunResult result_of(const RankExit& ending, int stop_signal) {
  const auto blame = [&](Kind kind, int status, const std::string& what) {
    return RunResult{kind, status, fmt::format("rank {} {}", ending.rank, what)};
  };
  if (ending.signal == SIGKILL) {
    return blame(Kind::kCrashed, kExitBySignal + SIGKILL,
                 "was killed by SIGKILL. The cause is unconfirmed, but is often the system's "
                 "out-of-memory killer: look in `dmesg`, and try a smaller batch or fewer ranks.");
  }
  if (stop_signal != 0 && is_stop_signal(ending.signal)) return RunResult::stopped_by(stop_signal);
  if (ending.signal != 0) {
    return blame(Kind::kCrashed, kExitBySignal + ending.signal,
                 fmt::format("was killed by {} ({}).", signal_name(ending.signal),
                             strsignal(ending.signal)));
  }
  if (ending.status == 0) return {};
  // A rank that was asked directly has stopped in order just the same.
  if (const int signal = ending.status - kExitBySignal; is_stop_signal(signal)) {
    return RunResult::stopped_by(stop_signal != 0 ? stop_signal : signal);
  }
  if (ending.status == kExitLostPeer) {
    if (stop_signal != 0) return RunResult::stopped_by(stop_signal);
    return blame(Kind::kLostPeer, kExitFailed, "lost another rank, which reported no failure.");
  }
  const bool says_more = ending.status == kExitBadInput || ending.status > kExitBySignal;
  const Kind kind = ending.status == kExitBadInput ? Kind::kBadInput
                    : ending.status == kExitFailed ? Kind::kFailed
                                                   : Kind::kCrashed;
  return blame(kind, says_more ? ending.status : kExitFailed,
               fmt::format("failed with exit status {}.", ending.status));
}

}  // namespace

RunResult RunResult::stopped_by(int signal) {
  return {Kind::kStopped, kExitBySignal + signal,
          fmt::format("stopped by {}.", signal_name(signal))};
}

RunResult RunResult::of(const std::vector<RankExit>& exits, int stop_signal) {
  RunResult result;
  for (const RankExit& ending : exits) {
    RunResult next = result_of(ending, stop_signal);
    if (next.kind < result.kind) result = std::move(next);
  }
  return result;
}

}  // namespace coppice::dist
