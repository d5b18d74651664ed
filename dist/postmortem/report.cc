#include "dist/postmortem/report.h"

#include "base/error.h"
#include "base/text.h"
#include "dist/postmortem/finding.h"
#include "dist/postmortem/rank_text.h"
#include "dist/postmortem/stack_text.h"

namespace coppice::dist {
namespace {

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

std::string write_report(const AttemptRecord& attempt, const Diagnosis& diagnosis,
                         const std::vector<RankExit>& exits) {
  const auto exit = std::ranges::find(exits, diagnosis.rank, &RankExit::rank);
  const Finding finding = finding_for(attempt, diagnosis, exit != exits.end() ? &*exit : nullptr);
  std::string text = fmt::format("{}{}\n", kSpeaker, finding.headline);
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
