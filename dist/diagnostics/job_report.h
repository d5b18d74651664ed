#pragma once

#include <string>
#include <vector>

#include "dist/diagnostics/diagnosis.h"

// What is said of a whole job, from the states that its ranks keep in a folder of logs.

namespace coppice::dist {

// What a launcher knows of an attempt that did not finish.
struct LauncherRecord {
  int64_t started_at = 0;       // wall_time() from before it started the ranks.
  std::vector<RankExit> exits;  // The failures that it saw before it ended the other ranks.
  std::string cause;            // Its own idea, for when the ranks' states hold no better one.
};

// For a launcher, once all its ranks have ended: keeps the report in the folder, and returns what
// to say after "coppice: ". That is "" if the ranks left no states there, as other programs do not.
std::string explain_job(const std::string& folder, const LauncherRecord& record);

// For a launcher that was asked to stop: if it had to kill ranks, their end is no mystery later.
void record_forced_stop(const std::string& folder, const LauncherRecord& record);

struct JobStatus {
  enum class Kind { kUnknown, kRunning, kFinished, kStopped, kFailed };

  Kind kind = Kind::kUnknown;
  std::string text;
};

// How the latest attempt is getting on, or why it ended.
JobStatus status_of_job(const std::string& folder);

}  // namespace coppice::dist
