#pragma once

#include <string>
#include <vector>

#include "dist/postmortem/attempt_record.h"

// The parts that a report and a run's status are made of.
namespace coppice::dist {

// "0.4 s", "12 s", "35 min" or "3.5 h".
std::string span_text(int64_t milliseconds);
// "SIGKILL"
std::string signal_text(int signal);
// "rank 2", or "ranks 0-3, 6". They are in order.
std::string ranks_text(const std::vector<int64_t>& ranks);
// "the cgroup's limit of 4.0 GiB, which the job's processes share"
std::string limit_text(const MemoryRecord& memory);

// What each rank but `left_out` is or was doing. Ranks that did the same share a line.
std::vector<std::string> describe_ranks(const AttemptRecord& attempt, int64_t left_out = kNoRank);
std::vector<std::string> describe_memory(const MemoryRecord& memory);

// Each of `lines` after `indent`, and ended by a newline.
std::string indented(const std::vector<std::string>& lines, const std::string& indent = "  ");

}  // namespace coppice::dist
