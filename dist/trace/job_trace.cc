#include "dist/trace/job_trace.h"

#include <algorithm>

#include "base/file.h"
#include "base/text.h"
#include "dist/trace/chrome_format.h"
#include "dist/trace/clock_offset.h"

namespace coppice::dist {
namespace {

constexpr const char* kStepTrack = "step";
constexpr int kClockRounds = 16;

// What to add to this rank's times to get rank 0's.
int64_t measure_clock_offset(ProcessGroup& group) {
  std::vector<ClockRound> rounds(kClockRounds);
  for (ClockRound& round : rounds) {
    round.own.before = Trace::now();
    group.all_gather_text("the time", "");
    round.own.after = Trace::now();
    const auto rank_0s = [&](int64_t time) {
      return std::stoll(group.all_gather_text("a time", std::to_string(time)).front());
    };
    round.reference = {rank_0s(round.own.before), rank_0s(round.own.after)};
  }
  return clock_offset(rounds);
}

template <class T>
std::vector<T> from_each_rank(ProcessGroup& group, const std::vector<T>& own) {
  const Tensor values = Tensor::from(group.runtime(), {std::ssize(own)}, own);
  return group.all_gather(values).to_vector<T>();
}

// Rank 0 gets all the texts, joined, and the others nothing. They may be too long to gather as
// text.
std::string join_on_rank_0(ProcessGroup& group, std::string text) {
  const std::vector<int64_t> lengths = from_each_rank<int64_t>(group, {std::ssize(text)});
  const auto buffer_for = [&](int rank) {
    return Tensor::empty(group.runtime(), {lengths[rank]},
                         {.dtype = DType::kUInt8, .purpose = Purpose::kCommunication});
  };
  if (group.rank() != 0) {
    const Tensor bytes = buffer_for(group.rank());
    bytes.write_bytes(text.data(), bytes.bytes());
    group.send(bytes, 0);
    return "";
  }
  for (int rank = 1; rank < group.size(); ++rank) {
    const Tensor bytes = buffer_for(rank);
    group.receive(bytes, rank);
    text.resize(text.size() + lengths[rank]);
    bytes.read_bytes(text.data() + text.size() - lengths[rank], lengths[rank]);
  }
  return text;
}

TraceSummary gather_summary(ProcessGroup& group, const RankSummary& own) {
  const std::vector<int64_t> all =
      from_each_rank<int64_t>(group, {own.steps, own.total, own.waiting, own.communicating,
                                      own.hidden, own.bytes_sent, own.is_cut_short ? 1 : 0});
  TraceSummary summary;
  for (auto row = all.begin(); row != all.end(); row += std::ssize(all) / group.size()) {
    summary.ranks.push_back({row[0], row[1], row[2], row[3], row[4], row[5], row[6] != 0});
  }
  return summary;
}

}  // namespace

JobTrace::JobTrace(ProcessGroup& group) : group_(group) {
  Trace::of(group.runtime()).start(group.runtime());
}

void JobTrace::begin_step() {
  Runtime& runtime = group_->runtime();
  Trace::of(runtime).begin(runtime.stream(),
                           {kStepTrack, Activity::kStep, fmt::format("step {}", steps_++)});
}

void JobTrace::end_step() {
  Runtime& runtime = group_->runtime();
  Trace::of(runtime).end(runtime.stream(), kStepTrack);
}

TraceSummary JobTrace::finish(const std::string& path) {
  ProcessGroup& group = *group_;
  std::vector<Span> spans = Trace::of(group.runtime()).stop(group.runtime());
  const int64_t offset = measure_clock_offset(group);
  int64_t first = Trace::now();
  for (const Span& span : spans) first = std::min(first, span.begin);
  const int64_t origin = std::ranges::min(from_each_rank<int64_t>(group, {first + offset}));

  TraceSummary summary = gather_summary(group, summarize(spans));
  const std::string events =
      join_on_rank_0(group, chrome_events(std::move(spans), group.rank(), offset - origin));
  if (group.rank() == 0) replace_file(path, chrome_file(events));
  return summary;
}

}  // namespace coppice::dist
