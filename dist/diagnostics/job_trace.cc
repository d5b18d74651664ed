#include "dist/diagnostics/job_trace.h"

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include "base/file.h"
#include "base/text.h"
#include "dist/diagnostics/clock_offset.h"
#include "dist/diagnostics/trace_summary.h"
#include "tensor/trace.h"

namespace coppice::dist {
namespace {

constexpr std::array kCategories = {"step",       "phase", "kernel",   "loader", "bucket",
                                    "collective", "agree", "transfer", "wait",   "memory"};
static_assert(kCategories.size() == static_cast<size_t>(Activity::kMemory) + 1);

std::string json_text(const std::string& text) {
  return nlohmann::json(text).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

std::string microseconds(int64_t nanoseconds) {
  return fmt::format("{:.3f}", static_cast<double>(nanoseconds) / 1000);
}

// The four that every trace has come first, from the outermost in.
std::vector<std::string> tracks_of(const std::vector<Span>& spans) {
  std::vector<std::string> tracks = {"step", "phase", Trace::kCompute, Trace::kCommunication};
  const size_t fixed = tracks.size();
  for (const Span& span : spans) {
    if (span.label.activity == Activity::kMemory) continue;
    if (std::ranges::count(tracks, span.label.track) == 0) tracks.push_back(span.label.track);
  }
  std::sort(tracks.begin() + static_cast<int64_t>(fixed), tracks.end());
  return tracks;
}

// One rank's events in Chrome's Trace Event Format: a process for the rank, and a thread for each
// of its tracks. `shift` nanoseconds are added to their times.
std::string chrome_events(std::vector<Span> spans, int rank, int64_t shift) {
  std::string text;
  const auto add = [&](char phase, const std::string& name, const std::string& fields) {
    text += ",\n" + fmt::format(R"({{"ph":"{}","name":{},"pid":{},{}}})", phase, json_text(name),
                                rank, fields);
  };
  add('M', "process_name", fmt::format(R"("args":{{"name":"rank {}"}})", rank));
  const std::vector<std::string> tracks = tracks_of(spans);
  // Viewers take a thread's number to be unique across processes.
  const auto thread_of = [&](const std::string& track) {
    return (rank + 1) * int64_t{100'000} + (std::ranges::find(tracks, track) - tracks.begin());
  };
  for (const std::string& track : tracks) {
    add('M', "thread_name",
        fmt::format(R"("tid":{},"args":{{"name":{}}})", thread_of(track), json_text(track)));
  }

  // A span that holds another must come before it.
  std::ranges::reverse(spans);
  std::ranges::stable_sort(spans, {}, &Span::begin);
  for (const auto& [label, begin, end] : spans) {
    const std::string time = microseconds(begin + shift);
    if (label.activity == Activity::kMemory) {
      add('C', "memory: " + label.name,
          fmt::format(R"("ts":{},"args":{{"bytes":{}}})", time, label.bytes));
      continue;
    }
    add('X', label.name,
        fmt::format(R"("cat":"{}","tid":{},"ts":{},"dur":{}{})",
                    kCategories[static_cast<size_t>(label.activity)], thread_of(label.track), time,
                    microseconds(end - begin),
                    label.bytes > 0 ? fmt::format(R"(,"args":{{"bytes":{}}})", label.bytes) : ""));
  }
  return text;
}

// From the events of all ranks. Each starts with a comma, which the first must lose.
std::string chrome_file(const std::string& events) {
  return fmt::format("{{\"displayTimeUnit\":\"ms\",\"traceEvents\":[{}\n]}}\n",
                     std::string_view(events).substr(1));
}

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
  if (path.empty()) return summary;
  // Parallelism marks each backward pass on a track of its own, which a trainer's phases repeat.
  if (std::ranges::any_of(spans, [](const Span& span) { return span.label.track == "phase"; })) {
    std::erase_if(spans, [](const Span& span) { return span.label.track == "backward"; });
  }
  const std::string events =
      join_on_rank_0(group, chrome_events(std::move(spans), group.rank(), offset - origin));
  if (group.rank() == 0) replace_file(path, chrome_file(events));
  return summary;
}

}  // namespace coppice::dist
