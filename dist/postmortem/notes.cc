#include "dist/postmortem/notes.h"

#include <array>

#include "tensor/trace.h"

namespace coppice::dist {
namespace {

void trace_phase(Runtime& runtime, Phase phase) {
  constexpr std::array kNames = {"start",  "join",     "load",  "other", "forward", kBackwardPhase,
                                 "update", "evaluate", "prune", "save",  "close"};
  static_assert(kNames.size() == static_cast<size_t>(Phase::kClosing) + 1);
  const Trace& trace = Trace::of(runtime);
  if (!trace.is_on()) return;
  trace.end(runtime.stream(), "phase");
  trace.sample_memory(runtime.stream());
  trace.begin(runtime.stream(), {"phase", Activity::kPhase, kNames[static_cast<size_t>(phase)]});
}

}  // namespace

FlightRecorder* recorder_of(Runtime& runtime) { return runtime.state<Watched>().recorder; }

void note_place(Runtime& runtime, const Place& place) {
  trace_phase(runtime, place.phase);
  const Watched& watched = runtime.state<Watched>();
  if (watched.recorder == nullptr) return;
  watched.check_memory();
  watched.recorder->note_place(place);
}

void note_phase(Runtime& runtime, Phase phase) {
  trace_phase(runtime, phase);
  const Watched& watched = runtime.state<Watched>();
  if (watched.recorder == nullptr) return;
  watched.check_memory();
  watched.recorder->note_phase(phase);
}

void keep_state_in(Runtime& runtime, const std::string& folder) {
  if (FlightRecorder* recorder = recorder_of(runtime)) recorder->keep_in(folder);
}

void wait_for_collective(Runtime& runtime, const std::shared_ptr<Event>& done) {
  Watched& watched = runtime.state<Watched>();
  Stream& stream = runtime.stream();
  if (watched.recorder == nullptr || !runtime.device().is_host()) return stream.wait(done);
  using Clock = std::chrono::steady_clock;
  stream.submit([&watched](Backend&) { watched.wait_began = Clock::now(); });
  stream.wait(done);
  stream.submit([&watched](Backend&) { watched.time_waited += Clock::now() - watched.wait_began; });
}

}  // namespace coppice::dist
