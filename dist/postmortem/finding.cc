#include "dist/postmortem/finding.h"

#include <csignal>

#include "base/text.h"
#include "dist/postmortem/memory_limits.h"
#include "dist/postmortem/rank_text.h"

namespace coppice::dist {
namespace {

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
        fmt::format("was killed by {} ({}).", signal_text(exit->signal), strsignal(exit->signal)),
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

}  // namespace

Finding finding_for(const AttemptRecord& attempt, const Diagnosis& diagnosis,
                    const RankExit* exit) {
  Finding finding = without_subject(diagnosis, attempt.state_of(diagnosis.rank), exit);
  finding.headline = fmt::format("rank {} {}", diagnosis.rank, finding.headline);
  return finding;
}

}  // namespace coppice::dist
