#include "dist/diagnostics/job_report.h"

#include "base/text.h"
#include "dist/diagnostics/report.h"
#include "dist/diagnostics/stack_text.h"

namespace coppice::dist {
namespace {

constexpr std::string_view kForcedStop = "the job was ended without a checkpoint: ";
// A shorter pause is not worth a word.
constexpr int64_t kNotablePause = 10'000;

template <class Test>
int64_t count_ranks(const AttemptRecord& attempt, Test test) {
  return std::ranges::count_if(attempt.states,
                               [&](const auto& entry) { return test(*entry.second); });
}

std::string progress_of(const AttemptRecord& attempt) {
  std::vector<std::string> lines = describe_ranks(attempt);
  for (const auto& [rank, state] : attempt.states) {
    const int64_t pause = wall_time() - state->progressed_at;
    std::string line = fmt::format("rank {}, pid {} on {}: ", rank, state->process.pid,
                                   state->process.host.view());
    if (liveness_of(*state) == Liveness::kGone) {
      line += "has ended";
    } else {
      line += readable_bytes(state->memory.latest.resident);
      if (state->step_time.total() > 0) line += fmt::format(", a step in {}", state->step_time);
      if (pause > kNotablePause) line += ", no progress for " + span_text(pause);
    }
    lines.push_back(line);
    for (const std::string& frame : describe_stacks(state->stacks)) lines.push_back("  " + frame);
    state->warnings.visit(
        [&](std::string_view text) { lines.push_back(fmt::format("  warning: {}", text)); });
  }
  return fmt::format("Running for {}.\n{}", span_text(wall_time() - attempt.started_at),
                     indented(lines));
}

std::string launchers_report(const AttemptRecord& attempt, const std::string& cause) {
  return fmt::format("{}{}\n{}", kReportPrefix, cause, indented(describe_ranks(attempt)));
}

// Our launcher reports every failure, so if it has gone without doing so, it was killed itself.
bool has_lost_launcher(const RankState& state) {
  const Liveness launcher = state.launcher.liveness();
  return state.launcher.pid != 0 && launcher != Liveness::kRunning &&
         launcher != Liveness::kStopped;
}

std::string report_after_the_fact(const AttemptRecord& attempt, const Diagnosis& diagnosis) {
  const RankState* state = attempt.state_of(diagnosis.rank);
  if (diagnosis.cause != Diagnosis::Cause::kKilled || !has_lost_launcher(*state)) {
    return write_report(attempt, diagnosis);
  }
  return fmt::format(
      "{}the launcher (pid {} on {}) was killed, or its machine went down, and the ranks ended "
      "with it.\n{}  Of the first rank to go, this is known:\n{}{}  Try the scheduler's log, for a "
      "time limit, a memory limit or a failed node.\n",
      kReportPrefix, state->launcher.pid, state->launcher.host.view(),
      indented(describe_ranks(attempt)),
      indented({finding_for(attempt, diagnosis, nullptr).headline}, "    "),
      indented(describe_memory(state->memory), "    "));
}

}  // namespace

std::string explain_job(const std::string& folder, const LauncherRecord& record) {
  const AttemptRecord attempt = AttemptRecord::latest_in(folder, record.started_at);
  if (attempt.states.empty()) return "";
  const std::optional<Diagnosis> diagnosis = diagnose(attempt, record.exits);
  const bool knows_more = diagnosis && diagnosis->cause != Diagnosis::Cause::kLeft;
  std::string text =
      keep_report(attempt, knows_more ? write_report(attempt, *diagnosis, record.exits)
                                      : launchers_report(attempt, record.cause));
  text.pop_back();
  return text.substr(kReportPrefix.size());
}

void record_forced_stop(const std::string& folder, const LauncherRecord& record) {
  const AttemptRecord attempt = AttemptRecord::latest_in(folder, record.started_at);
  const auto was_not_in_order = [](const RankState& rank) {
    return rank.outcome != Outcome::kStopped;
  };
  if (count_ranks(attempt, was_not_in_order) == 0) return;
  keep_report(attempt, launchers_report(attempt, fmt::format("{}{}", kForcedStop, record.cause)));
}

JobStatus status_of_job(const std::string& folder) {
  using Kind = JobStatus::Kind;
  const AttemptRecord attempt = AttemptRecord::latest_in(folder);
  if (attempt.states.empty()) return {Kind::kUnknown, indented(attempt.unreadable, "")};
  if (const std::string stored = attempt.stored_reports(); !stored.empty()) {
    return {stored.starts_with(fmt::format("{}{}", kReportPrefix, kForcedStop)) ? Kind::kStopped
                                                                                : Kind::kFailed,
            stored};
  }
  const auto is_at_work = [](const RankState& rank) {
    return rank.outcome == Outcome::kNone && liveness_of(rank) != Liveness::kGone;
  };
  if (count_ranks(attempt, is_at_work) > 0) return {Kind::kRunning, progress_of(attempt)};
  if (const std::optional<Diagnosis> diagnosis = diagnose(attempt, std::nullopt)) {
    return {Kind::kFailed, report_after_the_fact(attempt, *diagnosis)};
  }
  const RankState& first = *attempt.states.begin()->second;
  const std::string times = fmt::format("{} ago, after {}", span_text(wall_time() - first.ended_at),
                                        span_text(first.ended_at - attempt.started_at));
  if (first.outcome == Outcome::kFinished) return {Kind::kFinished, "Finished " + times + ".\n"};
  return {Kind::kStopped,
          fmt::format("Stopped {}, at {}: {}\n", times, first.place, first.message.view())};
}

}  // namespace coppice::dist
