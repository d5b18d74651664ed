#include "dist/postmortem/postmortem.h"

#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <typeinfo>

#include "base/text.h"
#include "dist/launch/exit_status.h"
#include "dist/postmortem/inquest.h"
#include "dist/postmortem/notes.h"
#include "dist/postmortem/process_limits.h"
#include "dist/postmortem/rank_text.h"
#include "dist/postmortem/report.h"
#include "dist/postmortem/stack_text.h"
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

}  // namespace

Postmortem::Postmortem(std::string program)
    : program_(std::move(program)), crash_handler_(recorder_.unguarded_state(), [this] {
        publish(recorder_.unguarded_state());
      }) {}

void Postmortem::become_rank(int rank, int size) {
  recorder_.edit([&](RankState& state) {
    state.rank = rank;
    state.size = size;
  });
  const char* launcher = std::getenv("COPPICE_LAUNCHER");
  const char* logs = std::getenv("COPPICE_LOG_DIR");
  if (launcher == nullptr || logs == nullptr || *logs == '\0') return;
  recorder_.keep_in(logs);
  if (recorder_.folder().empty()) return;  // The launcher will find nothing to report from.
  recorder_.edit([&](RankState& state) { state.launcher = ProcessId::of(std::atoi(launcher)); });
}

void Postmortem::start_watchdog(const WatchdogOptions& options) {
  watchdog_.emplace(recorder_, options, [this] { end_by_force(); });
}

void Postmortem::watch(Runtime& runtime) {
  if (!watchdog_) fail("Postmortem::watch: call start_watchdog() first");
  watchdog_->follow(runtime.ledger());
  Watched& watched = runtime.state<Watched>();
  watched.recorder = &recorder_;
  watched.check_memory = [this] { watchdog_->check_memory(); };
  if (!runtime.device().is_host()) return;
  // One large tensor could pass the limit, and the system's, between two looks of the watchdog.
  runtime.allocator().before_growing([this](int64_t bytes) { watchdog_->check_memory(bytes); });
}

void Postmortem::record(const std::exception& error) {
  const Outcome outcome = outcome_of(error, recorder_.has_given_up());
  const std::string folder = recorder_.folder();
  if (recorder_.note_outcome(outcome, with_process_limits(message_of(error))) &&
      outcome == Outcome::kGaveUp && !folder.empty()) {
    question_stragglers(folder, recorder_.unguarded_state().rank);
  }
}

int Postmortem::report(const std::exception& error) {
  record(error);
  watchdog_.reset();
  publish(*recorder_.edit(copy_of));
  return exit_status_for(error);
}

int Postmortem::finish(int status) {
  if (status > kExitBySignal) {
    recorder_.note_outcome(Outcome::kStopped,
                           fmt::format("{} asked for it.", signal_text(status - kExitBySignal)));
  } else if (status == 0) {
    recorder_.note_outcome(Outcome::kFinished, "");
  }
  watchdog_.reset();
  // It passed its memory limit after its last note.
  const std::shared_ptr<const RankState> own = recorder_.edit(copy_of);
  if (own->outcome <= Outcome::kStopped) return status;
  publish(*own);
  return kExitFailed;
}

void Postmortem::end_by_force() {
  const std::shared_ptr<const RankState> own = recorder_.edit(copy_of);
  const std::string folder = recorder_.folder();
  if (own->outcome == Outcome::kHung && !folder.empty()) question_stragglers(folder, own->rank);
  publish(*own);
  // exit() would unload libraries under the thread that hangs in them.
  std::_Exit(own->outcome == Outcome::kLostPeer ? kExitLostPeer : kExitFailed);
}

void Postmortem::publish(const RankState& own) const {
  if (own.outcome == Outcome::kStopped) return;
  if (own.launcher.pid != 0) {
    // A script between this process and the launcher may hide its exit status, and without the
    // logs the launcher cannot know the cause.
    const bool is_unheard = getppid() != own.launcher.pid || recorder_.folder().empty();
    if (is_unheard && own.outcome != Outcome::kLostPeer) say_briefly(program_, own);
    return;
  }
  // A rank that dies leaves its progress bar behind.
  if (own.place.level >= 0 && isatty(STDOUT_FILENO) == 1) dprintf(STDOUT_FILENO, "\r\x1b[K");
  try {
    const std::string folder = recorder_.folder();
    if (!folder.empty()) return report_unless_reported(folder, recorder_.unguarded_state());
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
