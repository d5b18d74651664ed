#include "dist/trace/chrome_format.h"

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include "base/text.h"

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

}  // namespace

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

// Each event starts with a comma, which the first must lose.
std::string chrome_file(const std::string& events) {
  return fmt::format("{{\"displayTimeUnit\":\"ms\",\"traceEvents\":[{}\n]}}\n",
                     std::string_view(events).substr(1));
}

}  // namespace coppice::dist
