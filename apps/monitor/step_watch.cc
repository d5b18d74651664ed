#include "apps/monitor/step_watch.h"

#include <cstdio>
#include <filesystem>

#include "apps/cli/options.h"
#include "base/file.h"
#include "base/text.h"
#include "dist/diagnostics/flight_recorder.h"

namespace coppice::app {
namespace {

double in_seconds(std::chrono::steady_clock::duration time) {
  return std::chrono::duration<double>(time).count();
}

}  // namespace

const data::Batch* StepWatch::next_batch(ProgressMeter& meter, data::Loader& loader,
                                         const Position& at) {
  dist::FlightRecorder* recorder = dist::recorder_of(rank_.runtime);
  if (recorder != nullptr && batch_came_at_) end_step(*recorder, at.step);
  dist::note_place(rank_.runtime, {at.level, at.epoch, at.step, dist::Phase::kLoading});
  const Stopwatch wait;
  const data::Batch* batch = loader.next();
  // A GPU's loader also holds the host back while the device is behind, which is no lack of data.
  const bool is_host = rank_.runtime.device().is_host();
  const double seconds = wait.seconds();
  const double for_data = is_host ? seconds : loader.waited_seconds();
  meter.add_wait(for_data);
  if (!is_host) watch_feeding(batch, for_data);
  if (recorder == nullptr || batch == nullptr) return batch;
  batch_came_at_ = Clock::now();
  stretch_.data += for_data;
  stretch_.compute += seconds - for_data;
  waited_before_ = rank_.runtime.state<dist::ObserverState>().time_waited;
  dist::note_phase(rank_.runtime, dist::Phase::kStep);
  return batch;
}

// An epoch's first batch is left out: nothing could have been loaded ahead.
void StepWatch::watch_feeding(const data::Batch* batch, double waited) {
  if (batch == nullptr) return since_last_batch_.reset();
  const std::optional<Stopwatch> step = std::exchange(since_last_batch_, Stopwatch());
  if (!step) return;
  if (const auto warning =
          starvation_.add(step->seconds(), waited, rank_.options.workers.value_or(0))) {
    rank_.console.print("warning: " + *warning);
  }
}

void StepWatch::end_step(dist::FlightRecorder& recorder, int64_t steps_done) {
  const Clock::duration waited =
      rank_.runtime.state<dist::ObserverState>().time_waited - waited_before_;
  stretch_.compute += in_seconds(Clock::now() - *batch_came_at_ - waited);
  stretch_.communication += in_seconds(waited);
  batch_came_at_.reset();
  ++stretch_steps_;
  // The host runs ahead of a GPU, and is level with it only after a logged step.
  const bool is_level =
      rank_.runtime.device().is_host() || steps_done % rank_.options.log_every == 0;
  if (is_level && stretch_.total() >= slowdown_.stretch_seconds()) end_stretch(recorder);
  if (++steps_ % GrowthDetector::kStepsPerSample == 0) sample_memory(recorder);
}

void StepWatch::end_stretch(dist::FlightRecorder& recorder) {
  const auto steps = static_cast<double>(std::exchange(stretch_steps_, 0));
  const dist::StepTime sums = std::exchange(stretch_, {});
  const dist::StepTime mean{sums.data / steps, sums.compute / steps, sums.communication / steps};
  recorder.edit([&](dist::RankState& state) { state.step_time = mean; });
  const std::optional<std::string> warning = slowdown_.add(mean, sums.total());
  if (!warning) return;
  // All ranks slow down together. The leader speaks, and so does one that is the cause.
  if (rank_.is_leader() || mean.communication < mean.total() / 4) {
    recorder.warn(fmt::format("rank {}'s {}", rank_.group.rank(), *warning));
  }
}

void StepWatch::sample_memory(dist::FlightRecorder& recorder) {
  const int64_t limit = recorder.edit([](const dist::RankState& state) {
    const dist::MemoryRecord& memory = state.memory;
    return memory.own_limit > 0 ? std::min(memory.own_limit, memory.shared_limit)
                                : memory.shared_limit;
  });
  const auto sample = dist::MemorySample::take(0, rank_.runtime.ledger().balance());
  if (const std::optional<std::string> warning = growth_.add(sample, limit)) {
    recorder.warn(fmt::format("rank {}'s {}", rank_.group.rank(), *warning));
  }
}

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
