#include "dist/postmortem/inquest.h"

#include <fcntl.h>
#include <sys/file.h>

#include <chrono>
#include <cstdio>
#include <thread>

#include "base/descriptor.h"
#include "base/text.h"
#include "dist/postmortem/report.h"
#include "dist/postmortem/stack_capture.h"

namespace coppice::dist {
namespace {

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

}  // namespace

void question_stragglers(const std::string& folder, int64_t own_rank) {
  const AttemptRecord attempt = AttemptRecord::latest_in(folder);
  const int64_t last = end_of_waiting_line(attempt, own_rank);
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

}  // namespace coppice::dist
