#include "dist/diagnostics/flight_recorder.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <cstdio>
#include <filesystem>
#include <new>

#include "base/descriptor.h"
#include "base/error.h"
#include "base/file.h"
#include "base/text.h"
#include "tensor/trace.h"

namespace coppice::dist {
namespace {

namespace fs = std::filesystem;

constexpr int kReadWrite = PROT_READ | PROT_WRITE;

// The file is written in full first, since touching a page that has no room on disk is a SIGBUS.
void move_to_file(RankState* state, const std::string& path) {
  // On a full disk, an earlier attempt's file has the room, and must not pass for this one's.
  unlink(path.c_str());
  replace_file(path, {reinterpret_cast<const char*>(state), sizeof *state});
  const Descriptor file(open(path.c_str(), O_RDWR | O_CLOEXEC));
  // Mapped elsewhere first, because a failed MAP_FIXED may take the old pages with it.
  void* pages = mmap(nullptr, sizeof *state, kReadWrite, MAP_SHARED, file.get(), 0);
  if (pages == MAP_FAILED ||
      mremap(pages, sizeof *state, sizeof *state, MREMAP_MAYMOVE | MREMAP_FIXED, state) != state) {
    const int error = errno;
    unlink(path.c_str());
    fail_fmt("{}: cannot map: {}.", path, system_message(error));
  }
}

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

FlightRecorder::FlightRecorder() {
  void* pages = mmap(nullptr, sizeof(RankState), kReadWrite, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (pages == MAP_FAILED) throw std::bad_alloc();
  state_ = new (pages) RankState;
  state_->process = ProcessId::of(getpid());
  state_->started_at = state_->alive_at = state_->progressed_at = wall_time();
}

FlightRecorder::~FlightRecorder() { munmap(state_, sizeof *state_); }

void FlightRecorder::keep_in(const std::string& folder) {
  std::error_code ignored;  // Writing the file reports it.
  fs::create_directories(folder, ignored);
  try {
    const std::lock_guard lock(mutex_);
    const std::string earlier = folder_.path();
    if (fs::equivalent(folder, earlier, ignored)) return;
    const std::string absolute = fs::absolute(folder);
    const std::string path = state_path(absolute, state_->rank);
    state_->alive_at = wall_time();
    move_to_file(state_, path);
    if (!earlier.empty()) {
      fs::remove(state_path(earlier, state_->rank), ignored);
      fs::create_symlink(path, state_path(earlier, state_->rank), ignored);
    }
    folder_ = OpenFolder(absolute);
  } catch (const Error& error) {
    // Under our launcher it is tried twice.
    if (edit([](const RankState& state) { return state.warnings.count; }) > 0) return;
    warn(fmt::format("{} If this rank is killed, less will be known of why.", error.what()));
  }
}

std::string FlightRecorder::folder() const {
  const std::lock_guard lock(mutex_);
  return folder_.path();
}

void FlightRecorder::mark_progress(RankState& state) {
  ++progress_count_;
  state.alive_at = state.progressed_at = wall_time();
  if (state.stacks.reason == StackReason::kStalled) {  // It was only slow.
    state.stacks.reason = StackReason::kNone;
    state.stacks.thread_count = 0;
  }
}

// After a failure the place stays as it was, for the report.
void FlightRecorder::note_place(const Place& place) {
  edit([&](RankState& state) {
    if (state.outcome == Outcome::kNone) state.place = place;
    mark_progress(state);
  });
}

void FlightRecorder::note_phase(Phase phase) {
  edit([&](RankState& state) {
    if (state.outcome == Outcome::kNone) state.place.phase = phase;
    mark_progress(state);
  });
}

void FlightRecorder::note_collective(std::string_view description) {
  edit([&](RankState& state) {
    state.collectives.add(description);
    mark_progress(state);
  });
}

void FlightRecorder::note_progress() {
  edit([&](RankState& state) { mark_progress(state); });
}

void FlightRecorder::note_wait(int peer) {
  ++wait_count_;
  edit([&](RankState& state) { state.awaited = peer; });
}

void FlightRecorder::note_wait_over() {
  edit([](RankState& state) { state.awaited = kNoRank; });
}

void FlightRecorder::note_giving_up(int64_t peer) {
  has_given_up_ = true;
  edit([&](RankState& state) { state.blamed = peer; });
}

void FlightRecorder::warn(const std::string& text) {
  edit([&](RankState& state) { state.warnings.add(text); });
  // On a terminal, it takes the place of a progress bar.
  std::fprintf(stderr, "%swarning: %s\n", isatty(STDERR_FILENO) == 1 ? "\r\x1b[K" : "",
               text.c_str());
}

bool FlightRecorder::note_outcome(Outcome outcome, std::string_view message) {
  const bool is_first = edit([&](RankState& state) {
    if (state.outcome > Outcome::kStopped) return false;
    state.message.set(message);
    state.ended_at = state.alive_at = wall_time();
    state.outcome = outcome;
    return true;
  });
  ++progress_count_;  // The watchdog allows the ending a time of its own.
  // On a network file system, other machines see nothing until it is written.
  if (is_first && outcome != Outcome::kFinished) msync(state_, sizeof *state_, MS_SYNC);
  return is_first;
}

void FlightRecorder::add_heartbeat(const void* owner, const std::function<void()>& send) {
  const std::lock_guard lock(heartbeats_mutex_);
  heartbeats_[owner] = send;
}

void FlightRecorder::remove_heartbeat(const void* owner) {
  const std::lock_guard lock(heartbeats_mutex_);
  heartbeats_.erase(owner);
}

void FlightRecorder::send_heartbeats() {
  const std::lock_guard lock(heartbeats_mutex_);
  for (const auto& [owner, send] : heartbeats_) send();
}

FlightRecorder* recorder_of(Runtime& runtime) { return runtime.state<PostmortemLink>().recorder; }

void note_place(Runtime& runtime, const Place& place) {
  trace_phase(runtime, place.phase);
  const PostmortemLink& link = runtime.state<PostmortemLink>();
  if (link.recorder == nullptr) return;
  link.check_memory();
  link.recorder->note_place(place);
}

void note_phase(Runtime& runtime, Phase phase) {
  trace_phase(runtime, phase);
  const PostmortemLink& link = runtime.state<PostmortemLink>();
  if (link.recorder == nullptr) return;
  link.check_memory();
  link.recorder->note_phase(phase);
}

void keep_state_in(Runtime& runtime, const std::string& folder) {
  if (FlightRecorder* recorder = recorder_of(runtime)) recorder->keep_in(folder);
}

}  // namespace coppice::dist
