#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "dist/diagnostics/rank_state.h"

namespace coppice::dist {

// How a launcher saw a rank end: by a signal if that is not 0, and otherwise with an exit status.
struct RankExit {
  int rank = 0;
  int signal = 0;
  int status = 0;
};

// One start of a job. A run has several if it was resumed or restarted, and a folder may hold the
// states of ranks from any of them.
struct AttemptRecord {
  // The latest whose ranks left their states in `folder`, unless it was over before `since`.
  static AttemptRecord latest_in(const std::string& folder, int64_t since = 0);

  // Null if that rank has left none.
  const RankState* state_of(int64_t rank) const;

  // The reports on this attempt that its folder holds.
  std::string stored_reports() const;
  // Adds one, and returns its path.
  std::string store_report(const std::string& text) const;

  std::map<int64_t, std::shared_ptr<const RankState>> states;
  std::string folder;  // Where the states really are, if links led to them.
  int64_t started_at = 0;
  std::vector<std::string> unreadable;  // Why each file that was left out was.
};

// Why an attempt failed. One rank's failure makes all the others fail, so most are only effects.
struct Diagnosis {
  // In the order in which they are believed.
  enum class Cause {
    kOwnFailure,  // The rank says what went wrong: an error, a crash, its memory limit.
    kKilled,      // It ended without a word.
    kStopped,     // By SIGSTOP or the like, while others waited.
    kStuck,
    kGaveUp,  // On the others, and none of them is to blame.
    kLeft,    // Others lost it, and nothing more is known.
  };

  Cause cause;
  int64_t rank;
};

// `exits` are the failures that the launcher saw before it ended the other ranks. Without a
// launcher's word, a rank that has gone and said nothing counts as killed.
std::optional<Diagnosis> diagnose(const AttemptRecord& attempt,
                                  const std::optional<std::vector<RankExit>>& exits);

// Follows who waits for whom from `rank`, to one that waits for nobody. kNoRank in a circle.
int64_t end_of_wait_chain(const AttemptRecord& attempt, int64_t rank);

// A rank elsewhere counts as running for as long as its state keeps changing.
Liveness liveness_of(const RankState& state);

}  // namespace coppice::dist
