#include "dist/postmortem/rank_text.h"

#include "base/text.h"
#include "dist/postmortem/diagnosis.h"

namespace coppice::dist {
namespace {

std::string activity_of(const RankState& state) {
  std::string collective = "start-up";
  state.collectives.visit([&](std::string_view latest) { collective = latest; });
  const int64_t peer = state.blamed != kNoRank ? state.blamed : state.awaited;
  const std::string wait = peer == kNoRank ? "" : fmt::format(" rank {} in {}", peer, collective);
  switch (state.outcome) {
    case Outcome::kNone:
      if (liveness_of(state) == Liveness::kStopped) return "; stopped by a signal or a debugger";
      return wait.empty() ? "" : "; waiting for" + wait;
    case Outcome::kFinished: return "; finished";
    case Outcome::kStopped: return "; stopped as asked";
    case Outcome::kCrashed: return fmt::format("; crashed with {}", state.crash.view());
    case Outcome::kLostPeer:
      if (state.blamed != kNoRank) return "; lost" + wait;
      return wait.empty() ? "; ended with the others" : "; was waiting for" + wait;
    default: return fmt::format("; {}", state.message.view());
  }
}

}  // namespace

std::string span_text(int64_t milliseconds) {
  const double seconds = static_cast<double>(std::max<int64_t>(milliseconds, 0)) / 1000;
  if (seconds < 120) return fmt::format("{:.{}f} s", seconds, seconds < 10 ? 1 : 0);
  if (seconds < 7200) return fmt::format("{:.0f} min", seconds / 60);
  return fmt::format("{:.1f} h", seconds / 3600);
}

std::string signal_text(int signal) {
  const char* name = sigabbrev_np(signal);
  return name != nullptr ? fmt::format("SIG{}", name) : fmt::format("signal {}", signal);
}

std::string ranks_text(const std::vector<int64_t>& ranks) {
  std::vector<std::string> runs;
  for (size_t first = 0, last = 0; first < ranks.size(); first = ++last) {
    while (last + 1 < ranks.size() && ranks[last + 1] == ranks[last] + 1) ++last;
    runs.push_back(first == last ? fmt::to_string(ranks[first])
                                 : fmt::format("{}-{}", ranks[first], ranks[last]));
  }
  return (ranks.size() == 1 ? "rank " : "ranks ") + join(runs, ", ");
}

std::string limit_text(const MemoryRecord& memory) {
  if (memory.own_limit > 0 && memory.own_limit < memory.shared_limit) {
    return "the --memory-limit of " + readable_bytes(memory.own_limit);
  }
  return fmt::format("{}{} for all its processes",
                     memory.is_cgroup_limit != 0 ? "the cgroup's limit of " : "the machine's ",
                     readable_bytes(memory.shared_limit));
}

std::vector<std::string> describe_ranks(const AttemptRecord& attempt, int64_t left_out) {
  const RankState* cause = attempt.state_of(left_out);
  std::map<std::string, std::vector<int64_t>> ranks_by_text;
  for (int64_t rank = 0; rank < attempt.states.begin()->second->size; ++rank) {
    const RankState* state = attempt.state_of(rank);
    if (rank == left_out) continue;
    if (state == nullptr) {
      ranks_by_text["no state in this folder"].push_back(rank);
      continue;
    }
    const bool is_echo = cause != nullptr && state->outcome == cause->outcome &&
                         !state->message.view().empty() &&
                         state->message.view() == cause->message.view();
    ranks_by_text[to_string(state->place) + (is_echo ? "; the same error" : activity_of(*state))]
        .push_back(rank);
  }
  std::map<int64_t, std::string> by_first_rank;
  for (const auto& [text, ranks] : ranks_by_text) {
    by_first_rank[ranks[0]] = fmt::format("{}: {}", ranks_text(ranks), text);
  }
  std::vector<std::string> lines;
  for (const auto& [rank, line] : by_first_rank) lines.push_back(line);
  return lines;
}

std::vector<std::string> describe_memory(const MemoryRecord& memory) {
  if (memory.history_count == 0) return {};
  std::vector<std::string> lines = {fmt::format(
      "Its memory, at most {}, against {}:", readable_bytes(memory.peak), limit_text(memory))};
  for (const MemorySample& sample : memory.outline(5)) {
    lines.push_back(fmt::format("  after {}: {}", span_text(sample.age), sample.text()));
  }
  return lines;
}

std::string indented(const std::vector<std::string>& lines, const std::string& indent) {
  std::string text;
  for (const std::string& line : lines) text += fmt::format("{}{}\n", indent, line);
  return text;
}

}  // namespace coppice::dist
