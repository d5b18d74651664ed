#pragma once

#include <string>
#include <vector>

#include "dist/diagnostics/diagnosis.h"
#include "dist/system/exit_status.h"

namespace coppice::dist {

// How one attempt at a job ended, on one node or on all.
struct RunResult {
  // Of several results, the job's is the one whose kind comes first. A failure that is more surely
  // a cause comes before one that may be the effect of another.
  enum class Kind { kBadInput, kCrashed, kLostNode, kFailed, kStopped, kLostPeer, kDone };

  static RunResult stopped_by(int signal);
  // From the ranks that ended by themselves, in that order. `stop_signal` is 0 unless the launcher
  // was asked to stop.
  static RunResult of(const std::vector<RankExit>& exits, int stop_signal);

  bool is_failure() const { return kind != Kind::kDone && kind != Kind::kStopped; }

  Kind kind = Kind::kDone;
  int status = 0;     // For the launcher to exit with.
  std::string cause;  // "rank 1 was killed by SIGSEGV (Segmentation fault)."
};

}  // namespace coppice::dist
