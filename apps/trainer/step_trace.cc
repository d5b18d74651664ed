#include "apps/trainer/step_trace.h"

#include <cstdio>
#include <filesystem>

#include "base/file.h"
#include "base/text.h"

namespace coppice::app {

StepTrace::StepTrace(const Rank& rank) : rank_(rank) {
  if (rank.options.trace) trace_.emplace(rank.group);
}

void StepTrace::begin_step() {
  if (trace_) trace_->begin_step();
}

void StepTrace::end_step() {
  if (!trace_) return;
  trace_->end_step();
  if (++steps_ == rank_.options.trace_steps) finish();
}

void StepTrace::finish() {
  if (!trace_) return;
  const Options& options = rank_.options;
  const std::string stem = options.out.empty() ? "trace" : rank_.run_folder() + "/trace";
  std::string path = stem + ".json";
  std::error_code ignored;
  for (int number = 2; std::filesystem::exists(path, ignored); ++number)
    path = fmt::format("{}-{}.json", stem, number);
  std::string text;
  try {
    const dist::TraceSummary summary = trace_->finish(path);
    text = fmt::format("Traced {} steps. Open {} in ui.perfetto.dev.\n{}", steps_, path, summary);
  } catch (const WriteError& error) {
    text = fmt::format("warning: {}", error.what());  // It is not worth a run.
  }
  trace_.reset();
  if (!options.json) return rank_.console.print(text);
  if (rank_.is_leader()) std::fprintf(stderr, "%s\n", text.c_str());
}

}  // namespace coppice::app
