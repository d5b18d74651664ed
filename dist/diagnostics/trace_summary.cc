#include "dist/diagnostics/trace_summary.h"

#include <algorithm>

#include "base/range.h"
#include "base/text.h"
#include "dist/diagnostics/flight_recorder.h"
#include "tensor/trace.h"

namespace coppice::dist {
namespace {

// A set of times: ranges in order, none of which overlap.
using Times = std::vector<Range>;

Times times_of(const std::vector<Span>& spans, Activity activity, const char* name = nullptr) {
  Times all;
  for (const auto& [label, begin, end] : spans) {
    if (label.activity == activity && (name == nullptr || label.name == name)) {
      all.push_back({begin, end});
    }
  }
  std::ranges::sort(all, {}, &Range::begin);
  Times merged;
  for (const Range& range : all) {
    if (merged.empty() || range.begin >= merged.back().end) merged.push_back(range);
    merged.back().end = std::max(merged.back().end, range.end);
  }
  return merged;
}

Times both(const Times& a, const Times& b) {
  Times common;
  for (size_t i = 0, j = 0; i < a.size() && j < b.size(); a[i].end < b[j].end ? ++i : ++j) {
    const Range overlap{std::max(a[i].begin, b[j].begin), std::min(a[i].end, b[j].end)};
    if (overlap.begin < overlap.end) common.push_back(overlap);
  }
  return common;
}

Times outside(const Times& times) {
  Times gaps = {{INT64_MIN, INT64_MAX}};
  for (const Range& range : times) {
    gaps.back().end = range.begin;
    gaps.push_back({range.end, INT64_MAX});
  }
  return gaps;
}

int64_t length(const Times& times) {
  int64_t sum = 0;
  for (const Range& range : times) sum += range.size();
  return sum;
}

double share(int64_t part, int64_t whole) {
  return whole == 0 ? 0 : static_cast<double>(part) / static_cast<double>(whole);
}

}  // namespace

RankSummary summarize(const std::vector<Span>& spans) {
  Times steps = times_of(spans, Activity::kStep);
  if (steps.size() > 1) steps.erase(steps.begin());
  const Times waits = both(steps, times_of(spans, Activity::kWaiting));
  const Times communication = both(both(steps, times_of(spans, Activity::kCollective)),
                                   outside(times_of(spans, Activity::kAgreeing)));
  const Times backward = both(times_of(spans, Activity::kPhase, kBackwardPhase), outside(waits));
  RankSummary summary{.steps = std::ssize(steps),
                      .total = length(steps),
                      .waiting = length(waits),
                      .communicating = length(communication),
                      .hidden = length(both(communication, backward)),
                      .is_cut_short = spans.size() == Trace::kMaxSpans};
  for (const auto& [label, begin, end] : spans) {
    if (label.activity != Activity::kTransfer) continue;
    const auto step = std::ranges::upper_bound(steps, begin, {}, &Range::end);
    if (step != steps.end() && step->begin <= begin) summary.bytes_sent += label.bytes;
  }
  return summary;
}

int TraceSummary::slowest_rank() const {
  const auto computing = [](const RankSummary& rank) { return rank.total - rank.waiting; };
  return static_cast<int>(std::ranges::max_element(ranks, {}, computing) - ranks.begin());
}

double TraceSummary::hidden_share() const {
  int64_t hidden = 0;
  int64_t communicating = 0;
  for (const RankSummary& rank : ranks) {
    hidden += rank.hidden;
    communicating += rank.communicating;
  }
  return share(hidden, communicating);
}

std::string to_string(const TraceSummary& summary) {
  std::string text;
  bool is_cut_short = false;
  for (size_t number = 0; number < summary.ranks.size(); ++number) {
    const RankSummary& rank = summary.ranks[number];
    const int64_t steps = std::max<int64_t>(rank.steps, 1);
    const auto time = [&](int64_t sum) {
      return fmt::format("{:.1f} ms", share(sum, steps) / 1e6);
    };
    const bool is_native = rank.bytes_sent == 0 && rank.communicating > 0;
    text +=
        fmt::format("rank {}, each step: computes {}, waits {}, communicates {}{}\n", number,
                    time(rank.total - rank.waiting), time(rank.waiting), time(rank.communicating),
                    is_native ? "; only --collectives ring counts bytes"
                              : ", sends " + readable_bytes(rank.bytes_sent / steps));
    is_cut_short = is_cut_short || rank.is_cut_short;
  }
  return fmt::format(
      "{}{:.0f}% of communication is hidden behind backward. The slowest rank is {}.{}", text,
      100 * summary.hidden_share(), summary.slowest_rank(),
      is_cut_short ? fmt::format(" The trace stops after a rank's first {} spans.",
                                 with_commas(Trace::kMaxSpans))
                   : "");
}

}  // namespace coppice::dist
