#include "dist/diagnostics/postmortem.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <thread>
#include <typeinfo>

#include "base/descriptor.h"
#include "base/text.h"
#include "dist/diagnostics/crash_handler.h"
#include "dist/diagnostics/flight_recorder.h"
#include "dist/diagnostics/report.h"
#include "dist/diagnostics/stack_capture.h"
#include "dist/diagnostics/stack_text.h"
#include "dist/diagnostics/watchdog.h"
#include "dist/system/exit_status.h"
#include "dist/system/limits.h"
#include "tensor/allocator.h"

namespace coppice::dist {
namespace {

std::string message_of(const std::exception& error) {
  if (dynamic_cast<const Error*>(&error) != nullptr) return error.what();
  if (dynamic_cast<const std::bad_alloc*>(&error) != nullptr) {
    return "out of host memory. Use a smaller batch or model, or fewer ranks.";
  }
  // That is all that std::thread says.
  if (error.what() == system_message(EAGAIN)) {
    return fmt::format("cannot start a thread: {}.", error.what());
  }
  return fmt::format("{} ({})", error.what(), demangled(typeid(error).name()));
}

Outcome outcome_of(const std::exception& error, bool has_given_up) {
  const int status = exit_status_for(error);
  if (status == kExitBadInput) return Outcome::kBadInput;
  if (status == kExitLostPeer) return Outcome::kLostPeer;
  if (status > kExitBySignal) return Outcome::kStopped;
  if (message_of(error).starts_with("out of ")) return Outcome::kOutOfMemory;
  return has_given_up ? Outcome::kGaveUp : Outcome::kFailed;
}

std::shared_ptr<const RankState> copy_of(const RankState& state) {
  return std::make_shared<RankState>(state);
}

void say_briefly(const std::string& program, const RankState& own) {
  const std::string speaker =
      own.size > 1 ? fmt::format("{}: rank {}", program, own.rank) : program;
  const std::string cause = own.outcome == Outcome::kCrashed
                                ? fmt::format("crashed with {}.", own.crash.view())
                                : std::string(own.message.view());
  std::fputs(fmt::format("{}: {}\n", speaker, cause).c_str(), stderr);
}

using namespace std::chrono_literals;

template <class Condition>
void wait_until(std::chrono::milliseconds limit, Condition is_met) {
  const auto deadline = std::chrono::steady_clock::now() + limit;
  while (!is_met() && std::chrono::steady_clock::now() < deadline)
    std::this_thread::sleep_for(20ms);
}

bool is_reported(const AttemptRecord& attempt) {
  const auto has_reported = [](const auto& entry) { return entry.second->has_reported != 0; };
  return std::ranges::any_of(attempt.states, has_reported) || !attempt.stored_reports().empty();
}

// For a rank that has waited in vain: has the ranks of this machine that hold it up record their
// stacks. A stopped one is continued to do so.
void collect_straggler_stacks(const std::string& folder, int64_t own_rank) {
  const AttemptRecord attempt = AttemptRecord::latest_in(folder);
  const int64_t last = end_of_wait_chain(attempt, own_rank);
  std::map<int64_t, int> threads_asked;
  for (const auto& [rank, state] : attempt.states) {
    const Liveness liveness = state->process.liveness();
    if (liveness == Liveness::kStopped) {
      threads_asked[rank] = request_stacks(state->process, StackReason::kStopped);
      kill(static_cast<pid_t>(state->process.pid), SIGCONT);
    } else if (liveness == Liveness::kRunning && rank == last && rank != own_rank &&
               state->outcome == Outcome::kNone) {
      threads_asked[rank] = request_stacks(state->process, StackReason::kAwaited);
    }
  }
  wait_until(2s, [&] {
    const AttemptRecord now = AttemptRecord::latest_in(folder);
    return std::ranges::all_of(threads_asked, [&](const auto& asked) {
      const RankState* state = now.state_of(asked.first);
      return state == nullptr ||
             (state->stacks.reason > StackReason::kStalled &&
              state->stacks.thread_count >= std::min(asked.second, StackRecord::kMaxThreads));
    });
  });
}

// Prints the job's report and keeps it in the folder, unless another rank has done so. Either way
// it returns only when that is done, since a launcher may kill all ranks once one has ended.
void report_unless_reported(const std::string& folder, RankState& own) {
  // Where locks are not supported, or the holder is stuck, two reports are better than none.
  const Descriptor lock(
      open((folder + "/report.lock").c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666));
  wait_until(8s, [&] { return flock(lock.get(), LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK; });

  AttemptRecord attempt;
  std::optional<Diagnosis> diagnosis;
  // The rank that is to blame may still be dying, or writing down why.
  wait_until(1s, [&] {
    attempt = AttemptRecord::latest_in(folder);
    diagnosis = diagnose(attempt, std::nullopt);
    return (diagnosis && diagnosis->cause < Diagnosis::Cause::kGaveUp) || is_reported(attempt);
  });
  if (is_reported(attempt)) return;
  if (!diagnosis || attempt.state_of(own.rank) == nullptr) {
    fail_fmt("{}: does not hold this rank's state", folder);
  }
  std::fputs(keep_report(attempt, write_report(attempt, *diagnosis)).c_str(), stderr);
  own.has_reported = 1;
}

}  // namespace

Postmortem::Postmortem(std::string program)
    : program_(std::move(program)),
      recorder_(std::make_unique<FlightRecorder>()),
      crash_handler_(std::make_unique<CrashHandler>(
          recorder_->unguarded_state(), [this] { publish(recorder_->unguarded_state()); })) {}

Postmortem::~Postmortem() = default;

void Postmortem::become_rank(int rank, int size) {
  recorder_->edit([&](RankState& state) {
    state.rank = rank;
    state.size = size;
  });
  const char* launcher = std::getenv("COPPICE_LAUNCHER");
  const char* logs = std::getenv("COPPICE_LOG_DIR");
  if (launcher == nullptr || logs == nullptr || *logs == '\0') return;
  recorder_->keep_in(logs);
  if (recorder_->folder().empty()) return;  // The launcher will find nothing to report from.
  recorder_->edit([&](RankState& state) { state.launcher = ProcessId::of(std::atoi(launcher)); });
}

void Postmortem::start_watchdog(const WatchdogOptions& options) {
  watchdog_ = std::make_unique<Watchdog>(*recorder_, options, [this] { end_by_force(); });
}

void Postmortem::watch(Runtime& runtime) {
  if (!watchdog_) fail("Postmortem::watch: call start_watchdog() first");
  watchdog_->follow(runtime.ledger());
  runtime.state<ObserverState>().observer = recorder_.get();
  runtime.state<PostmortemLink>() = {recorder_.get(), [this] { watchdog_->check_memory(); }};
  if (!runtime.device().is_host()) return;
  // One large tensor could pass the limit, and the system's, between two looks of the watchdog.
  runtime.allocator().before_growing([this](int64_t bytes) { watchdog_->check_memory(bytes); });
}

void Postmortem::record(const std::exception& error) {
  const Outcome outcome = outcome_of(error, recorder_->has_given_up());
  const std::string folder = recorder_->folder();
  if (recorder_->note_outcome(outcome, with_process_limits(message_of(error))) &&
      outcome == Outcome::kGaveUp && !folder.empty()) {
    collect_straggler_stacks(folder, recorder_->unguarded_state().rank);
  }
}

int Postmortem::report(const std::exception& error) {
  record(error);
  watchdog_.reset();
  publish(*recorder_->edit(copy_of));
  return exit_status_for(error);
}

int Postmortem::finish(int status) {
  if (status > kExitBySignal) {
    recorder_->note_outcome(Outcome::kStopped,
                            fmt::format("{} asked for it.", signal_name(status - kExitBySignal)));
  } else if (status == 0) {
    recorder_->note_outcome(Outcome::kFinished, "");
  }
  watchdog_.reset();
  // It passed its memory limit after its last note.
  const std::shared_ptr<const RankState> own = recorder_->edit(copy_of);
  if (own->outcome <= Outcome::kStopped) return status;
  publish(*own);
  return kExitFailed;
}

void Postmortem::end_by_force() {
  const std::shared_ptr<const RankState> own = recorder_->edit(copy_of);
  const std::string folder = recorder_->folder();
  if (own->outcome == Outcome::kHung && !folder.empty())
    collect_straggler_stacks(folder, own->rank);
  publish(*own);
  // exit() would unload libraries under the thread that hangs in them.
  std::_Exit(own->outcome == Outcome::kLostPeer ? kExitLostPeer : kExitFailed);
}

void Postmortem::publish(const RankState& own) const {
  if (own.outcome == Outcome::kStopped) return;
  if (own.launcher.pid != 0) {
    // A script between this process and the launcher may hide its exit status, and without the
    // logs the launcher cannot know the cause.
    const bool is_unheard = getppid() != own.launcher.pid || recorder_->folder().empty();
    if (is_unheard && own.outcome != Outcome::kLostPeer) say_briefly(program_, own);
    return;
  }
  // A rank that dies leaves its progress bar behind.
  if (own.place.level >= 0 && isatty(STDOUT_FILENO) == 1) dprintf(STDOUT_FILENO, "\r\x1b[K");
  try {
    const std::string folder = recorder_->folder();
    if (!folder.empty()) return report_unless_reported(folder, recorder_->unguarded_state());
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): it speaks for itself, below.
  }
  const bool has_evidence = own.stacks.thread_count > 0 || own.outcome == Outcome::kOutOfMemory ||
                            own.outcome == Outcome::kHung || own.outcome == Outcome::kCrashed;
  if (has_evidence) {
    const AttemptRecord alone{.states = {{own.rank, copy_of(own)}}};
    const auto cause =
        own.outcome == Outcome::kHung ? Diagnosis::Cause::kStuck : Diagnosis::Cause::kOwnFailure;
    std::fputs(write_report(alone, {cause, own.rank}).c_str(), stderr);
    return;
  }
  say_briefly(program_, own);
}

}  // namespace coppice::dist
