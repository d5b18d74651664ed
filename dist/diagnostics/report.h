#pragma once

#include <optional>
#include <string>
#include <vector>

#include "dist/diagnostics/diagnosis.h"

// The text of a failure report, and the parts that it shares with a run's status.

namespace coppice::dist {

// "0.4 s", "12 s", "35 min" or "3.5 h".
std::string span_text(int64_t milliseconds);
// "SIGKILL"
std::string signal_name(int signal);
// "rank 2", or "ranks 0-3, 6". They are in order.
std::string ranks_text(const std::vector<int64_t>& ranks);
// "the cgroup's limit of 4.0 GiB, which the job's processes share"
std::string limit_text(const MemoryRecord& memory);

// What each rank but `left_out` is or was doing. Ranks that did the same share a line.
std::vector<std::string> describe_ranks(const AttemptRecord& attempt, int64_t left_out = kNoRank);
std::vector<std::string> describe_memory(const MemoryRecord& memory);

// Each of `lines` after `indent`, and ended by a newline.
std::string indented(const std::vector<std::string>& lines, const std::string& indent = "  ");

// A diagnosis in words.
struct Finding {
  std::string headline;
  std::string advice;  // "" if the headline gives it.
  bool concerns_memory = false;
};

// `exit` is null if no launcher saw the rank end.
Finding finding_for(const AttemptRecord& attempt, const Diagnosis& diagnosis, const RankExit* exit);

inline constexpr std::string_view kReportPrefix = "coppice: ";

// The cause in the first line; then where that rank was, its stacks, memory and last collectives as
// far as they matter, what the other ranks were doing, and what to try.
std::string write_report(const AttemptRecord& attempt, const Diagnosis& diagnosis,
                         const std::vector<RankExit>& exits = {});

// Keeps the report in the attempt's folder, if it has one. Returns it with a line on where.
std::string keep_report(const AttemptRecord& attempt, const std::string& report);

}  // namespace coppice::dist
