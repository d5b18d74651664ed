#include "dist/launch/verdict.h"

#include <cstring>

#include "base/text.h"
#include "dist/launch/signal_queue.h"

namespace coppice::dist {
namespace {

using Kind = Verdict::Kind;

Verdict verdict_on(int rank, const Ending& ending, int stop_signal) {
  const auto blame = [rank](Kind kind, int status, const std::string& what) {
    return Verdict{kind, status, fmt::format("rank {} {}", rank, what)};
  };
  if (ending.signal == SIGKILL) {
    return blame(Kind::kCrashed, kExitBySignal + SIGKILL,
                 "was killed by SIGKILL. The cause is unconfirmed, but is often the system's "
                 "out-of-memory killer: look in `dmesg`, and try a smaller batch or fewer ranks.");
  }
  if (stop_signal != 0 && is_stop_signal(ending.signal)) return Verdict::stopped_by(stop_signal);
  if (ending.signal != 0) {
    return blame(Kind::kCrashed, kExitBySignal + ending.signal,
                 fmt::format("was killed by {} ({}).", signal_name(ending.signal),
                             strsignal(ending.signal)));
  }
  if (ending.status == 0) return {};
  // A rank that was asked directly has stopped in order just the same.
  if (const int signal = ending.status - kExitBySignal; is_stop_signal(signal)) {
    return Verdict::stopped_by(stop_signal != 0 ? stop_signal : signal);
  }
  if (ending.status == kExitLostPeer) {
    if (stop_signal != 0) return Verdict::stopped_by(stop_signal);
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

Verdict Verdict::stopped_by(int signal) {
  return {Kind::kStopped, kExitBySignal + signal,
          fmt::format("stopped by {}.", signal_name(signal))};
}

Verdict Verdict::of(const std::vector<RankEnding>& endings, int stop_signal) {
  Verdict verdict;
  for (const auto& [rank, ending] : endings) {
    Verdict next = verdict_on(rank, ending, stop_signal);
    if (next.kind < verdict.kind) verdict = std::move(next);
  }
  return verdict;
}

std::string signal_name(int signal) {
  const char* name = sigabbrev_np(signal);
  return name != nullptr ? fmt::format("SIG{}", name) : fmt::format("signal {}", signal);
}

}  // namespace coppice::dist
