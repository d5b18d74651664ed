#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace coppice {
struct Span;
}  // namespace coppice

namespace coppice::dist {

// Sums over one rank's steps. Times are in nanoseconds.
struct RankSummary {
  int64_t steps = 0;
  int64_t total = 0;
  int64_t waiting = 0;        // Of compute, for collectives.
  int64_t communicating = 0;  // In collectives, once all ranks had begun them.
  int64_t hidden = 0;         // The part of that in which backward was computing.
  int64_t bytes_sent = 0;     // Not counting NCCL's and MPI's own collectives.
  bool is_cut_short = false;  // The trace was full.
};

// Leaves out the first step, if there are several.
RankSummary summarize(const std::vector<Span>& spans);

struct TraceSummary {
  // The rank that computes longest, and so keeps the others waiting.
  int slowest_rank() const;
  // Over all ranks, from 0 to 1.
  double hidden_share() const;

  std::vector<RankSummary> ranks;
};

// A few lines, with figures for one step.
std::string to_string(const TraceSummary& summary);

}  // namespace coppice::dist
