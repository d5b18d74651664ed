#include "dist/diagnostics/report.h"

#include <csignal>

#include "base/error.h"
#include "base/text.h"
#include "dist/diagnostics/diagnosis.h"
#include "dist/diagnostics/stack_text.h"
#include "dist/system/limits.h"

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

// Later than this, the cgroup's count may have risen for some other process.
constexpr int64_t kFreshDeath = 60'000;

constexpr const char* kUseLessMemory =
    "a smaller --batch-size, --precision bf16, fewer ranks on a machine, or more memory for the "
    "job";

// The system's word that the rank was killed for want of memory, or "".
std::string proof_of_oom(const RankState& state) {
  if (state.process.liveness() == Liveness::kElsewhere) return "";
  const std::string cgroup(state.memory.cgroup.view());
  if (wall_time() - state.alive_at < kFreshDeath &&
      oom_kills_in(cgroup) > state.memory.cgroup_kills) {
    return "its cgroup counted an out-of-memory kill";
  }
  const std::string line = oom_line_about(state.process);
  return line.empty() ? "" : fmt::format(R"(the kernel logged "{}")", line);
}

Finding on_kill(const RankState* state, const RankExit* exit) {
  if (exit != nullptr && exit->signal == 0 && state == nullptr) {
    return {fmt::format("failed with exit status {}, and has no state on file.", exit->status),
            "its own output. A full disk leaves no room for the state."};
  }
  if (exit != nullptr && exit->signal == 0) {
    return {fmt::format("failed with exit status {}, and recorded no reason.", exit->status),
            "its own output, and a search for exit() in your code."};
  }
  if (exit != nullptr && exit->signal != SIGKILL) {
    return {
        fmt::format("was killed by {} ({}).", signal_name(exit->signal), strsignal(exit->signal)),
        "its own output, and the scheduler's log."};
  }
  if (const std::string proof = state != nullptr ? proof_of_oom(*state) : ""; !proof.empty()) {
    return {fmt::format("ran out of memory and was killed by SIGKILL: {}.", proof),
            fmt::format("{}. --memory-limit turns the kill into an error.", kUseLessMemory), true};
  }
  return {fmt::format("{}. The cause is unconfirmed: no cgroup or kernel log that can be read here "
                      "shows a kill for memory.",
                      exit != nullptr ? "was killed by SIGKILL"
                                      : "ended without a word, as it does on SIGKILL"),
          fmt::format("`dmesg` and the scheduler's log, for a time limit or a user's kill. If its "
                      "memory was near the limit: {}.",
                      kUseLessMemory),
          true};
}

Finding on_own_failure(const RankState& state) {
  const std::string_view crash = state.crash.view();
  if (state.outcome == Outcome::kOutOfMemory) {
    return {fmt::format("failed: {}", state.message.view()), fmt::format("{}.", kUseLessMemory),
            true};
  }
  if (state.outcome != Outcome::kCrashed) return {fmt::format("failed: {}", state.message.view())};
  const char* advice =
      "the first line of the stack that is your own code. A build with --config=asan finds where "
      "memory was first misused.";
  if (crash.ends_with("(stack overflow)")) {
    advice = "ending the recursion, or moving large arrays off the stack. `ulimit -s` enlarges it.";
  } else if (crash.starts_with("SIGBUS (bad address")) {
    advice =
        "checking the files that it had mapped, such as a pack: one was cut short, as `cp` over it "
        "does, or its disk failed.";
  } else if (crash.starts_with("an uncaught")) {
    advice = "catching it in the thread that threw it, or throwing a std::exception.";
  }
  return {fmt::format("crashed with {}.", crash), advice};
}

Finding on_stall(const RankState& state) {
  return {state.outcome == Outcome::kHung
              ? fmt::format("is stuck: {}", state.message.view())
              : "is stuck: it made no progress while other ranks waited for it.",
          "the innermost lines of its stacks, for a loop, a lock or a read that never ends. If it "
          "was only slow, raise --timeout. If it was in a CUDA call, see what nvidia-smi says."};
}

Finding without_subject(const Diagnosis& diagnosis, const RankState* state, const RankExit* exit) {
  switch (diagnosis.cause) {
    case Diagnosis::Cause::kKilled: return on_kill(state, exit);
    case Diagnosis::Cause::kStuck: return on_stall(*state);
    case Diagnosis::Cause::kStopped:
      return {"was stopped, by SIGSTOP or a debugger, while other ranks waited for it.",
              "finding who stopped it. To pause a job, stop all its ranks: that does not count "
              "towards --timeout."};
    case Diagnosis::Cause::kLeft:
      if (state != nullptr && state->outcome == Outcome::kLostPeer) return on_own_failure(*state);
      return {"has died or left the job, and no reason is on record here.",
              "the output on its machine, `coppice status` there, and the network between them."};
    default: return on_own_failure(*state);
  }
}

template <class Series>
std::string list_of(const char* heading, const Series& series) {
  std::vector<std::string> lines;
  series.visit([&](std::string_view line) { lines.emplace_back(line); });
  return lines.empty() ? "" : indented({heading}) + indented(lines, "    ");
}

std::string facts_about(const RankState& state, const Finding& finding) {
  const bool has_stacks = state.stacks.thread_count > 0;
  std::string text =
      fmt::format("  Where: {} (pid {} on {}, {} after it started)\n",
                  has_stacks ? state.stacks.place : state.place, state.process.pid,
                  state.process.host.view(), span_text(state.alive_at - state.started_at));
  if (state.outcome != Outcome::kCrashed && !state.crash.view().empty()) {
    text += fmt::format("  It then crashed with {}.\n", state.crash.view());
  }
  text += indented(describe_stacks(state.stacks));
  if (finding.concerns_memory) text += indented(describe_memory(state.memory));
  return text + list_of("Its last collectives:", state.collectives) +
         list_of("Its last warnings:", state.warnings);
}

}  // namespace

std::string span_text(int64_t milliseconds) {
  const double seconds = static_cast<double>(std::max<int64_t>(milliseconds, 0)) / 1000;
  if (seconds < 120) return fmt::format("{:.{}f} s", seconds, seconds < 10 ? 1 : 0);
  if (seconds < 7200) return fmt::format("{:.0f} min", seconds / 60);
  return fmt::format("{:.1f} h", seconds / 3600);
}

std::string signal_name(int signal) {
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

Finding finding_for(const AttemptRecord& attempt, const Diagnosis& diagnosis,
                    const RankExit* exit) {
  Finding finding = without_subject(diagnosis, attempt.state_of(diagnosis.rank), exit);
  finding.headline = fmt::format("rank {} {}", diagnosis.rank, finding.headline);
  return finding;
}

std::string write_report(const AttemptRecord& attempt, const Diagnosis& diagnosis,
                         const std::vector<RankExit>& exits) {
  const auto exit = std::ranges::find(exits, diagnosis.rank, &RankExit::rank);
  const Finding finding = finding_for(attempt, diagnosis, exit != exits.end() ? &*exit : nullptr);
  std::string text = fmt::format("{}{}\n", kReportPrefix, finding.headline);
  const RankState* state = attempt.state_of(diagnosis.rank);
  // The message says all that there is to say about a bad flag or file.
  if (state != nullptr && state->outcome == Outcome::kBadInput && state->place.level < 0) {
    return text;
  }
  if (state != nullptr) text += facts_about(*state, finding);
  if (attempt.states.size() > (state != nullptr ? 1 : 0)) {
    text += "  The other ranks:\n" + indented(describe_ranks(attempt, diagnosis.rank), "    ");
  }
  text += indented(attempt.unreadable);
  if (!finding.advice.empty()) text += fmt::format("  Try {}\n", finding.advice);
  return text;
}

std::string keep_report(const AttemptRecord& attempt, const std::string& report) {
  if (attempt.folder.empty()) return report;
  try {
    return fmt::format("{}  This report is in {}\n", report, attempt.store_report(report));
  } catch (const Error& error) {
    return fmt::format("{}  This report could not be kept: {}\n", report, error.what());
  }
}

}  // namespace coppice::dist
