#include "dist/diagnostics/diagnosis.h"

#include <ctime>
#include <filesystem>
#include <set>
#include <tuple>

#include "base/error.h"
#include "base/file.h"
#include "base/text.h"
#include "dist/system/exit_status.h"

namespace coppice::dist {
namespace {

namespace fs = std::filesystem;

// In order of name. None if the folder cannot be read.
std::set<fs::path> files_in(const std::string& folder, const char* prefix, const char* extension) {
  std::set<fs::path> paths;
  std::error_code error;
  for (fs::directory_iterator file(folder, error), end; file != end; file.increment(error)) {
    const fs::path& path = file->path();
    if (path.filename().native().starts_with(prefix) && path.extension() == extension) {
      paths.insert(path);
    }
  }
  return paths;
}

// Names sort by time, which tells an attempt's reports from those of earlier ones.
std::string report_name(int64_t time) {
  const std::time_t seconds = time / 1000;
  std::tm parts{};
  char text[64];
  gmtime_r(&seconds, &parts);
  std::strftime(text, sizeof text, "failure-%Y%m%d-%H%M%S.", &parts);
  return fmt::format("{}{:03}Z.txt", text, time % 1000);
}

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
      const RankState* last = attempt.state_of(end_of_wait_chain(attempt, state.rank));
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

AttemptRecord AttemptRecord::latest_in(const std::string& folder, int64_t since) {
  AttemptRecord attempt{.folder = folder};
  std::multimap<int64_t, std::shared_ptr<const RankState>, std::greater<>> by_start;
  for (const fs::path& path : files_in(folder, "rank-", ".state")) {
    try {
      const std::shared_ptr<const RankState> state = read_rank_state(path);
      if (!state || state->alive_at < since) continue;
      by_start.emplace(state->started_at, state);
      std::error_code error;
      const fs::path target = fs::read_symlink(path, error);
      if (!error) attempt.folder = target.parent_path();
    } catch (const InputError& error) {
      attempt.unreadable.emplace_back(error.what());
    }
  }
  // The ranks of one attempt were alive together, and each attempt was over before the next began.
  for (const auto& [start, state] : by_start) {
    const RankState& newest = *by_start.begin()->second;
    const bool has_same_launcher =
        state->launcher.pid != 0 && state->launcher.pid == newest.launcher.pid && since != 0;
    if (state->size != newest.size) continue;
    if (state->alive_at < attempt.started_at && !has_same_launcher) continue;
    attempt.states.emplace(state->rank, state);
    attempt.started_at = start;
  }
  return attempt;
}

const RankState* AttemptRecord::state_of(int64_t rank) const {
  const auto found = states.find(rank);
  return found == states.end() ? nullptr : found->second.get();
}

std::string AttemptRecord::stored_reports() const {
  std::string text;
  for (const fs::path& path : files_in(folder, "failure-", ".txt")) {
    if (path.filename() > report_name(started_at)) text += read_file(path, 16 << 20);
  }
  return text;
}

std::string AttemptRecord::store_report(const std::string& text) const {
  const std::string path =
      fmt::format("{}/{}", folder, report_name(std::max(wall_time(), started_at + 1)));
  replace_file(path, text);
  return path;
}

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

int64_t end_of_wait_chain(const AttemptRecord& attempt, int64_t rank) {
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
