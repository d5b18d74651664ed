#pragma once

#include <optional>
#include <string>
#include <vector>

#include "dist/postmortem/attempt_record.h"

namespace coppice::dist {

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
int64_t end_of_waiting_line(const AttemptRecord& attempt, int64_t rank);

// A rank elsewhere counts as running for as long as its state keeps changing.
Liveness liveness_of(const RankState& state);

}  // namespace coppice::dist
