#include "dist/postmortem/diagnosis.h"

#include <set>
#include <tuple>

#include "dist/launch/exit_status.h"

namespace coppice::dist {
namespace {

using Cause = Diagnosis::Cause;

// A network file system may take half a minute to pass on a change, and clocks differ.
constexpr int64_t kLongestSilence = 120'000;
// A killed rank may have lived this long after it last wrote to its state.
constexpr int64_t kLongestTick = 200;

// Keeps the likeliest cause, and of equals the earliest.
class Suspects {
 public:
  void add(Cause cause, int64_t rank, int64_t time) {
    const Cause tier = cause == Cause::kKilled ? Cause::kOwnFailure : cause;
    all_.emplace(tier, time, rank, cause);
  }
  std::optional<Diagnosis> likeliest() const {
    if (all_.empty()) return std::nullopt;
    const auto& [tier, time, rank, cause] = *all_.begin();
    return Diagnosis{cause, rank};
  }

 private:
  std::set<std::tuple<Cause, int64_t, int64_t, Cause>> all_;
};

void weigh_outcome(const AttemptRecord& attempt, const RankState& state, Suspects& suspects) {
  switch (state.outcome) {
    case Outcome::kBadInput:
    case Outcome::kFailed:
    case Outcome::kOutOfMemory:
    case Outcome::kCrashed: return suspects.add(Cause::kOwnFailure, state.rank, state.ended_at);
    case Outcome::kHung: return suspects.add(Cause::kStuck, state.rank, state.progressed_at);
    case Outcome::kGaveUp: {
      suspects.add(Cause::kGaveUp, state.rank, state.ended_at);
      const RankState* last = attempt.state_of(end_of_waiting_line(attempt, state.rank));
      if (last != nullptr && last->outcome == Outcome::kNone) {
        suspects.add(Cause::kStuck, last->rank, last->progressed_at);
      }
      return;
    }
    case Outcome::kLostPeer:
      if (state.blamed == kNoRank) return suspects.add(Cause::kLeft, state.rank, INT64_MAX);
      return suspects.add(Cause::kLeft, state.blamed, state.ended_at);
    default: return;
  }
}

}  // namespace

std::optional<Diagnosis> diagnose(const AttemptRecord& attempt,
                                  const std::optional<std::vector<RankExit>>& exits) {
  Suspects suspects;
  for (const auto& [rank, state] : attempt.states) {
    weigh_outcome(attempt, *state, suspects);
    const StackReason reason = state->stacks.reason;
    if (reason == StackReason::kStopped || liveness_of(*state) == Liveness::kStopped) {
      suspects.add(Cause::kStopped, rank, state->progressed_at);
    } else if (reason == StackReason::kAwaited) {
      suspects.add(Cause::kStuck, rank, state->progressed_at);
    } else if (!exits && state->outcome == Outcome::kNone &&
               liveness_of(*state) == Liveness::kGone) {
      suspects.add(Cause::kKilled, rank, state->alive_at + kLongestTick);
    }
  }
  for (const RankExit& exit : exits.value_or(std::vector<RankExit>())) {
    const RankState* state = attempt.state_of(exit.rank);
    const bool has_explained =
        state != nullptr && (state->outcome > Outcome::kStopped ||
                             (state->outcome == Outcome::kStopped && exit.signal == 0));
    // On a full disk a rank may have no state, but its status still shows that it only followed.
    if (has_explained || (state == nullptr && exit.status == kExitLostPeer)) continue;
    suspects.add(Cause::kKilled, exit.rank, state != nullptr ? state->alive_at + kLongestTick : 0);
  }
  return suspects.likeliest();
}

int64_t end_of_waiting_line(const AttemptRecord& attempt, int64_t rank) {
  for (std::set<int64_t> seen; seen.insert(rank).second;) {
    const RankState* state = attempt.state_of(rank);
    if (state == nullptr) return rank;
    // One that gave up on its transport was not held up by the rank that it was waiting for.
    const bool has_blamed = state->blamed != kNoRank || state->outcome == Outcome::kGaveUp;
    const int64_t next = has_blamed ? state->blamed : state->awaited;
    if (next == kNoRank) return rank;
    rank = next;
  }
  return kNoRank;
}

Liveness liveness_of(const RankState& state) {
  const Liveness liveness = state.process.liveness();
  if (liveness != Liveness::kElsewhere) return liveness;
  const bool is_fresh = wall_time() - state.alive_at < kLongestSilence;
  return is_fresh && state.outcome == Outcome::kNone ? Liveness::kRunning : Liveness::kGone;
}

}  // namespace coppice::dist
