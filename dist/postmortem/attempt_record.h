#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "dist/postmortem/rank_state.h"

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

}  // namespace coppice::dist
